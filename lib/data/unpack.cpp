#include "data/unpack.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <span>
#include <vector>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/limits.hpp"
#include "core/numbers.hpp"

namespace weft {
namespace {

constexpr int64_t kBufferBytes = 1 << 18;

struct Step {
  size_t taken = 0;
  size_t given = 0;
  bool ends_member = false;
  const char* problem = nullptr;
};

class Gzip {
 public:
  static constexpr const char* kName = "gzip";

  Gzip() {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw Error("zlib could not start: it is out of memory.");
  }
  ~Gzip() { inflateEnd(&stream_); }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;

  Step step(std::span<const std::byte> in, std::span<std::byte> out) {
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    Step done{in.size() - stream_.avail_in, out.size() - stream_.avail_out, status == Z_STREAM_END};
    if (done.ends_member) {
      inflateReset(&stream_);
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      done.problem = stream_.msg != nullptr ? stream_.msg : zError(status);
    }
    return done;
  }

 private:
  z_stream stream_{};
};

class Zstandard {
 public:
  static constexpr const char* kName = "zstd";

  // The default limit on the window stays, so that a tiny file cannot claim more than 128 MiB.
  Zstandard() {
    if (context_.get() == nullptr) throw Error("zstd could not start: it is out of memory.");
  }

  Step step(std::span<const std::byte> in, std::span<std::byte> out) {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &output, &input);
    return {input.pos, output.pos, status == 0, ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr};
  }

 private:
  Handle<ZSTD_DCtx*, ZSTD_freeDCtx> context_{ZSTD_createDCtx()};
};

template <class Codec>
int64_t unpack_with(const File& from, const File& to) {
  Codec codec;
  std::vector<std::byte> input(kBufferBytes);
  std::vector<std::byte> output(kBufferBytes);
  std::span<std::byte> left;
  const int64_t size = from.size();
  int64_t read = 0;
  int64_t written = 0;
  for (bool whole = size == 0;;) {
    if (left.empty() && read < size) {
      left = std::span(input).first(std::min(kBufferBytes, size - read));
      from.read_at(read, left);
      read += std::ssize(left);
    }
    if (left.empty() && whole) return written;
    const Step step = codec.step(left, output);
    if (step.problem != nullptr) {
      throw InputError("{} cannot be read as {}: {}. Copy it again, or unpack it first.", from.path().string(),
                       Codec::kName, step.problem);
    }
    if (step.taken == 0 && step.given == 0 && !step.ends_member) {
      throw InputError("{} is truncated. Copy it again.", from.path().string());
    }
    if (written > std::max(limits::kUnpackedAtAnyRatioBytes, limits::kCompression * size)) {
      throw InputError(
          "{} unpacks to more than {} times its size, and could fill the disk. If it is text, unpack it first.",
          from.path().string(), limits::kCompression);
    }
    to.write_at(written, std::span(output).first(step.given));
    written += static_cast<int64_t>(step.given);
    left = left.subspan(step.taken);
    whole = step.ends_member;
  }
}

}  // namespace

bool is_packed(const Path& path) {
  return path.extension() == ".gz" || path.extension() == ".zst";
}

int64_t unpack(const Path& from, const Path& to) {
  const File packed(from, File::Mode::read);
  const File plain(to, File::Mode::create);
  const int64_t bytes =
      from.extension() == ".gz" ? unpack_with<Gzip>(packed, plain) : unpack_with<Zstandard>(packed, plain);
  plain.sync();  // other hosts will read it, and NFS reports a failed write only now
  return bytes;
}

}  // namespace weft
