#include "data/token_file_reader.hpp"

#include "core/limits.hpp"
#include "data/hdf5.hpp"
#include "data/stored_corpus.hpp"
#include "data/stored_tokenizer.hpp"
#include "data/token_file.hpp"

namespace weft::token_file {
namespace {

// A 1-D dataset of integers. A contiguous one is read past HDF5 and its lock.
class Column {
 public:
  Column(const hdf5::Archive& archive, std::string name)
      : archive_(archive), name_(std::move(name)), dataset_(archive.describe(name_)) {
    if (!dataset_.is_integer || dataset_.shape.size() != 1) {
      throw InputError("{}: {} must be a one-dimensional array of integers.", archive.path().string(), name_);
    }
  }

  int64_t size() const { return dataset_.elements; }

  void read(int64_t first, std::span<int64_t> values) const {
    if (!dataset_.offset || dataset_.type == hdf5::Type::other) return archive_.read(name_, first, values);
    IntegerArray{*dataset_.offset, dataset_.type}.read(archive_.file(), first, values);
  }

 private:
  const hdf5::Archive& archive_;
  std::string name_;
  hdf5::Dataset dataset_;
};

hdf5::Archive open_archive(const Path& path) {
  hdf5::Archive archive = hdf5::Archive::open(path);
  const int64_t version = archive.has_attribute("/", "format_version") ? archive.get_int("/", "format_version") : 1;
  if (version < 1 || version > kFormatVersion) {
    throw InputError(
        "{} has format version {}, but this Weft reads version {}. Use a newer Weft, or run weft prep again.",
        path.string(), version, kFormatVersion);
  }
  return archive;
}

hdf5::Archive open_stream(const Path& path, const std::string& group) {
  hdf5::Archive archive = open_archive(path);
  if (!archive.exists(group + "/tokens")) {
    throw InputError("{} is not a token file: it has no {}/tokens. Make one with weft prep.", path.string(), group);
  }
  return archive;
}

Vocabulary read_vocabulary(const hdf5::Archive& archive, const std::string& object) {
  const auto attribute = [&](const char* name, int64_t lowest, int64_t highest) {
    const int64_t value = archive.get_int(object, name);
    if (value < lowest || value > highest) {
      throw InputError("{}: {} is {}, but must lie between {} and {}.", archive.path().string(), name, value, lowest,
                       highest);
    }
    return static_cast<int32_t>(value);
  };
  const int32_t size = attribute("vocab_size", 1, limits::kVocabulary);
  return {.size = size,
          .eos_id = archive.has_attribute(object, "eos_id") ? attribute("eos_id", 0, size - 1) : size - 1,
          .pad_id = archive.has_attribute(object, "pad_id") ? attribute("pad_id", -1, size - 1) : -1};
}

class Reader final : public StoredCorpus {
 public:
  Reader(const Path& path, const std::string& group)
      : group_(group), archive_(open_stream(path, group)), tokens_(archive_, group + "/tokens") {
    const std::string object = group.empty() ? "/" : group;
    if (archive_.exists(group + "/offsets")) offsets_.emplace(archive_, group + "/offsets");
    info_ = {.path = path,
             .tokens = tokens_.size(),
             .documents = offsets_ ? offsets_->size() - 1 : 1,
             .vocabulary = read_vocabulary(archive_, object),
             .tokenizer = read_tokenizer(archive_, group + "/tokenizer")};
    check_ends();
    info_.digest = archive_.has_attribute(object, "digest") ? archive_.get_uint(object, "digest") : sampled_digest();
  }

 private:
  void read_raw_tokens(int64_t first, std::span<int64_t> ids) const override { tokens_.read(first, ids); }

  void read_raw_offsets(int64_t first, std::span<int64_t> offsets) const override {
    if (offsets_) return offsets_->read(first, offsets);
    for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = (first + i) * info_.tokens;
  }

  std::string offsets_name() const override { return fmt::format("{}: {}/offsets", info_.path.string(), group_); }
  std::string cure_for_ids() const override { return "Correct vocab_size or the tokens."; }

  std::string group_;
  hdf5::Archive archive_;
  Column tokens_;
  std::optional<Column> offsets_;
};

}  // namespace

std::optional<Sides> sides_of(const Path& path) {
  const hdf5::Archive archive = open_archive(path);
  if (!archive.exists(kSourceGroup)) return std::nullopt;
  const auto language = [&](const char* name) {
    std::string text = archive.has_attribute("/", name) ? archive.get_string("/", name) : "";
    check_language(text, fmt::format("{}: {}", path.string(), name));
    return text;
  };
  return Sides{.languages = {language("source_lang"), language("target_lang")},
               .has_target = archive.exists(kTargetGroup)};
}

std::unique_ptr<Corpus> open(const Path& path, const std::string& group) {
  return std::make_unique<Reader>(path, group);
}

}  // namespace weft::token_file
