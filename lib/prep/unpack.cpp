#include "prep/unpack.hpp"

#define ZLIB_CONST
#include <archive.h>
#include <zlib.h>

#include <algorithm>
#include <exception>
#include <vector>

#include "core/numbers.hpp"

namespace weft {
namespace {

constexpr int64_t kBufferBytes = 1 << 18;

class Unpacker : public ByteStream {
 public:
  Unpacker(File file, Path name) : file_(std::move(file)), name_(std::move(name)), size_(file_.size()) {}

  size_t read(std::span<char> bytes) final {
    limits::check_unpacked(given_, size_, name_.native(), "unpack it");
    const size_t count = unpack_into(bytes);
    given_ += static_cast<int64_t>(count);
    return count;
  }

 protected:
  virtual size_t unpack_into(std::span<char> bytes) = 0;

  // The next piece of the packed file, and an empty one at its end.
  std::span<const std::byte> next_input() {
    const std::span piece = std::span(input_).first(std::min(kBufferBytes, size_ - taken_));
    file_.read_at(std::exchange(taken_, taken_ + std::ssize(piece)), piece);
    return piece;
  }

  [[noreturn]] void refuse(const char* problem) const {
    throw InputError("{} cannot be read as {}: {}. Copy it again, or unpack it first.", name_.string(),
                     name_.extension().string(), problem != nullptr ? problem : "it is damaged");
  }

  int64_t packed_bytes() const { return size_; }

 private:
  File file_;
  Path name_;
  int64_t size_;
  int64_t taken_ = 0;
  int64_t given_ = 0;
  std::vector<std::byte> input_ = std::vector<std::byte>(kBufferBytes);
};

// libarchive does not verify gzip's checksum, so zlib reads that.
class Gzip final : public Unpacker {
 public:
  Gzip(File file, const Path& name) : Unpacker(std::move(file), name) {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  size_t unpack_into(std::span<char> bytes) override {
    stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_out = checked_cast<uInt>(bytes.size());
    while (stream_.avail_out == bytes.size()) {
      if (stream_.avail_in == 0) {
        const std::span input = next_input();
        stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
        stream_.avail_in = static_cast<uInt>(input.size());
      }
      if (status_ == Z_STREAM_END && stream_.avail_in == 0) break;
      if (status_ == Z_STREAM_END) inflateReset(&stream_);
      status_ = inflate(&stream_, Z_NO_FLUSH);
      if (status_ == Z_BUF_ERROR) refuse("it is truncated");
      if (status_ != Z_OK && status_ != Z_STREAM_END) refuse(stream_.msg != nullptr ? stream_.msg : zError(status_));
    }
    return bytes.size() - stream_.avail_out;
  }

  z_stream stream_{};
  int status_ = Z_STREAM_END;
};

class Filtered final : public Unpacker {
 public:
  Filtered(File file, const Path& name) : Unpacker(std::move(file), name) {
    // Left to guess the filter, the library would go on to unpack whatever the first one gives.
    archive_read_append_filter(reader_.get(), name.extension() == ".zst"  ? ARCHIVE_FILTER_ZSTD
                                              : name.extension() == ".xz" ? ARCHIVE_FILTER_XZ
                                                                          : ARCHIVE_FILTER_BZIP2);
    archive_read_support_format_raw(reader_.get());
    archive_read_support_format_empty(reader_.get());
    int status = archive_read_open(reader_.get(), this, nullptr, feed, nullptr);
    // It takes a bad start for an empty file.
    if (archive_error_string(reader_.get()) != nullptr) status = ARCHIVE_FATAL;
    archive_entry* entry = nullptr;
    if (status == ARCHIVE_OK) status = archive_read_next_header(reader_.get(), &entry);
    check(status);
    has_ended_ = status == ARCHIVE_EOF;
  }

 private:
  static la_ssize_t feed(archive* /*reader*/, void* data, const void** piece) {
    auto& self = *static_cast<Filtered*>(data);
    try {
      const std::span input = self.next_input();
      *piece = input.data();
      return std::ssize(input);
    } catch (...) {
      self.error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  void check(la_ssize_t status) const {
    if (error_) std::rethrow_exception(error_);
    if (status < 0) refuse(archive_error_string(reader_.get()));
  }

  size_t unpack_into(std::span<char> bytes) override {
    const la_ssize_t count = has_ended_ ? 0 : archive_read_data(reader_.get(), bytes.data(), bytes.size());
    check(count);
    has_ended_ = count == 0;
    if (has_ended_ && archive_filter_bytes(reader_.get(), -1) < packed_bytes())
      refuse("it has bytes that are not packed so");
    return count;
  }

  Handle<archive*, archive_read_free> reader_{archive_read_new()};
  std::exception_ptr error_;  // which must not pass through the library
  bool has_ended_ = false;
};

}  // namespace

bool is_packed(const Path& path) {
  return std::ranges::count(kPackedEndings, path.extension().native()) > 0;
}

std::unique_ptr<ByteStream> unpack(File file, const Path& name) {
  if (name.extension() == ".gz") return std::make_unique<Gzip>(std::move(file), name);
  return std::make_unique<Filtered>(std::move(file), name);
}

}  // namespace weft
