#include "data/corpus.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/hash.hpp"
#include "data/hdf5.hpp"
#include "data/stored_tokenizer.hpp"
#include "data/token_file.hpp"

namespace weft {
namespace {

constexpr int64_t kSlice = 4096;  // elements converted at a time, on the stack

Path path_of(const Path& data, const std::string& split) {
  return data / (split + ".h5");
}

// A 1-D dataset of integers. A contiguous one is read past HDF5 and its lock.
class Column {
 public:
  Column(const hdf5::Archive& archive, std::string name)
      : archive_(archive),
        file_(archive.path(), File::Mode::read),
        name_(std::move(name)),
        dataset_(archive.describe(name_)) {
    if (!dataset_.is_integer || dataset_.shape.size() != 1) {
      throw InputError("{}: {} must be a one-dimensional array of integers.", archive.path().string(), name_);
    }
  }

  int64_t size() const { return dataset_.elements; }

  void read(int64_t first, std::span<int64_t> values) const {
    switch (dataset_.offset ? dataset_.type : hdf5::Type::other) {
      case hdf5::Type::u8:
        return read_as<uint8_t>(first, values);
      case hdf5::Type::u16:
        return read_as<uint16_t>(first, values);
      case hdf5::Type::u32:
        return read_as<uint32_t>(first, values);
      case hdf5::Type::u64:
        return read_as<uint64_t>(first, values);
      default:
        return archive_.read(name_, first, values);
    }
  }

 private:
  template <class Stored>
  void read_as(int64_t first, std::span<int64_t> values) const {
    std::array<Stored, kSlice> buffer;
    for (int64_t done = 0; done < std::ssize(values); done += kSlice) {
      const std::span stored(buffer.data(), std::min(kSlice, std::ssize(values) - done));
      file_.read_at(*dataset_.offset + (first + done) * int64_t{sizeof(Stored)}, std::as_writable_bytes(stored));
      std::ranges::copy(stored, values.begin() + done);
    }
  }

  const hdf5::Archive& archive_;
  File file_;
  std::string name_;
  hdf5::Dataset dataset_;
};

hdf5::Archive open_token_file(const Path& path) {
  hdf5::Archive archive = hdf5::Archive::open(path);
  const int64_t version = archive.has_attribute("/", "format_version") ? archive.get_int("/", "format_version") : 1;
  if (version < 1 || version > token_file::kFormatVersion) {
    throw InputError(
        "{} has format version {}, but this Weft reads version {}. Use a newer Weft, or run weft prep again.",
        path.string(), version, token_file::kFormatVersion);
  }
  if (archive.exists("/source")) {
    throw InputError("{} is a parallel corpus, but a language model needs a single stream of tokens.", path.string());
  }
  if (!archive.exists("/tokens")) {
    throw InputError("{} is not a token file: it has no /tokens. Make one with weft prep.", path.string());
  }
  return archive;
}

Vocabulary read_vocabulary(const hdf5::Archive& archive) {
  const auto attribute = [&](const char* name, int64_t lowest, int64_t highest) {
    const int64_t value = archive.get_int("/", name);
    if (value < lowest || value > highest) {
      throw InputError("{}: {} is {}, but must lie between {} and {}.", archive.path().string(), name, value, lowest,
                       highest);
    }
    return static_cast<int32_t>(value);
  };
  const int32_t size = attribute("vocab_size", 1, INT32_MAX);
  return {.size = size,
          .eos_id = archive.has_attribute("/", "eos_id") ? attribute("eos_id", 0, size - 1) : size - 1,
          .pad_id = archive.has_attribute("/", "pad_id") ? attribute("pad_id", -1, size - 1) : -1};
}

class TokenFile final : public Corpus {
 public:
  explicit TokenFile(const Path& path) : archive_(open_token_file(path)), tokens_(archive_, "/tokens") {
    if (tokens_.size() == 0) throw InputError("{} has no tokens. Make it again from some text.", path.string());
    if (archive_.exists("/offsets")) offsets_.emplace(archive_, "/offsets");
    info_ = {.path = path,
             .tokens = tokens_.size(),
             .documents = offsets_ ? offsets_->size() - 1 : 1,
             .vocabulary = read_vocabulary(archive_),
             .tokenizer = read_tokenizer(archive_)};
    if (info_.documents < 1) refuse_offsets(0);
    std::array<int64_t, 1> end{};
    read_offsets(0, end);
    read_offsets(info_.documents, end);
    info_.digest = archive_.has_attribute("/", "digest") ? archive_.get_uint("/", "digest") : sampled_digest();
  }

  const CorpusInfo& info() const override { return info_; }

  void read_tokens(int64_t first, std::span<int32_t> ids) const override {
    check_range(first, std::ssize(ids), info_.tokens);
    std::array<int64_t, kSlice> buffer;
    for (int64_t done = 0; done < std::ssize(ids); done += kSlice) {
      const std::span wide(buffer.data(), std::min(kSlice, std::ssize(ids) - done));
      tokens_.read(first + done, wide);
      for (int64_t i = 0; i < std::ssize(wide); ++i) {
        if (wide[i] < 0 || wide[i] >= info_.vocabulary.size) {
          throw InputError(
              "{}: token {} has the id {}, outside the vocabulary of {}. Correct vocab_size or the tokens.",
              info_.path.string(), first + done + i, wide[i], info_.vocabulary.size);
        }
        ids[done + i] = static_cast<int32_t>(wide[i]);
      }
    }
  }

  void read_offsets(int64_t first, std::span<int64_t> offsets) const override {
    check_range(first, std::ssize(offsets), info_.documents + 1);
    if (!offsets_) {
      for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = (first + i) * info_.tokens;
      return;
    }
    int64_t previous = 0;
    if (first > 0) offsets_->read(first - 1, {&previous, 1});
    offsets_->read(first, offsets);
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      const int64_t lowest = first + i == info_.documents ? info_.tokens : std::max<int64_t>(previous, 0);
      const int64_t highest = first + i == 0 ? 0 : info_.tokens;
      if (offsets[i] < lowest || offsets[i] > highest) refuse_offsets(first + i);
      previous = offsets[i];
    }
  }

 private:
  void check_range(int64_t first, int64_t count, int64_t size) const {
    if (first < 0 || count > size - first) {
      throw Error("{}: elements {} to {} of {} were asked for", info_.path.string(), first, first + count, size);
    }
  }

  [[noreturn]] void refuse_offsets(int64_t element) const {
    throw InputError("{}: /offsets must rise from 0 to the number of tokens, {}, but does not at element {}.",
                     info_.path.string(), info_.tokens, element);
  }

  // From evenly spaced slices, the first and last among them.
  uint64_t sampled_digest() const {
    constexpr int64_t slices = 64;
    std::vector<int32_t> ids(std::min<int64_t>(256, info_.tokens));
    uint64_t digest = keyed_random(info_.tokens, info_.documents);
    for (int64_t slice = 0; slice <= slices; ++slice) {
      const auto spread = [&](int64_t last) { return last / slices * slice + last % slices * slice / slices; };
      int64_t offset = 0;
      read_offsets(spread(info_.documents), {&offset, 1});
      read_tokens(spread(info_.tokens - std::ssize(ids)), ids);
      digest = keyed_random(digest, offset);
      for (const int32_t id : ids) digest = keyed_random(digest, id);
    }
    return digest;
  }

  hdf5::Archive archive_;
  Column tokens_;
  std::optional<Column> offsets_;
  CorpusInfo info_;
};

}  // namespace

bool has_split(const Path& data, const std::string& split) {
  // A dangling link counts, so that opening it fails aloud.
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path_of(data, split), ignored));
}

std::unique_ptr<Corpus> open_corpus(const Path& data, const std::string& split) {
  std::error_code error;
  if (!std::filesystem::is_directory(data, error)) {
    throw InputError("{}: {}. Give the folder that weft prep wrote (its --destdir).", data.string(),
                     error ? error.message() : "Not a folder");
  }
  if (!has_split(data, split)) {
    throw InputError("{} is missing. Make it with weft prep, or choose another split.", path_of(data, split).string());
  }
  return std::make_unique<TokenFile>(path_of(data, split));
}

}  // namespace weft
