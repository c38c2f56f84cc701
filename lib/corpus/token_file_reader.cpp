#include "corpus/token_file_reader.hpp"

#include "core/activity.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "corpus/block_checksums.hpp"
#include "corpus/stored_corpus.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "corpus/token_column.hpp"
#include "corpus/token_file.hpp"
#include "hdf5/archive.hpp"

namespace weft::token_file {
namespace {

// HDF5's checksums guard the attributes, and one of Weft's guards the tokenizer. As with a block, the file counts as
// damaged only if a second read is wrong too.
template <class Step>
auto with_second_reading(const Path& path, const Step& step) {
  try {
    return step();
  } catch (const InputError&) {
    File(path, File::Mode::read).drop_cache();
  }
  auto result = step();
  log::warn("{} was read wrong once, and then right. Check this host and its file system.", path.string());
  return result;
}

hdf5::Archive open_archive(const Path& path) {
  hdf5::Archive archive = hdf5::Archive::open(path);
  const int64_t version = archive.has_attribute("/", "format_version") ? archive.get_int("/", "format_version") : 1;
  if (version < 1 || version > kScoredFormatVersion) {
    throw InputError(
        "{} has format version {}, but this Weft reads up to version {}. Use a newer Weft, or run weft prep again.",
        path.string(), version, kScoredFormatVersion);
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

std::optional<uint64_t> read_digest(const hdf5::Archive& archive, const std::string& object) {
  if (!archive.has_attribute(object, "digest")) return std::nullopt;
  return archive.get_uint(object, "digest");
}

// Whoever edits a file deletes its digest, so the checksums count only while that is there.
class Reader final : public StoredCorpus {
 public:
  Reader(const Path& path, const std::string& group)
      : group_(group),
        archive_(open_stream(path, group)),
        digest_(read_digest(archive_, object())),
        tokens_(archive_, group, "/tokens", digest_) {
    if (archive_.exists(group + "/offsets")) offsets_.emplace(archive_, group, "/offsets", digest_);
    info_ = {.path = path,
             .tokens = tokens_.size(),
             .documents = offsets_ ? offsets_->size() - 1 : 1,
             .vocabulary = read_vocabulary(archive_, object()),
             .tokenizer = read_checked_tokenizer()};
    check_ends();
    info_.digest = digest_ ? *digest_ : sampled_digest();
    open_scored();
  }

  void read_scored(int64_t first, std::span<uint8_t> scored) const override {
    check_slice(info_, first, std::ssize(scored), info_.tokens);
    if (!scored_) return Corpus::read_scored(first, scored);
    std::vector<int64_t> wide(scored.size());
    scored_->read(first, wide);
    for (int64_t i = 0; i < std::ssize(wide); ++i) {
      if (wide[i] != 0 && wide[i] != 1) {
        throw InputError(
            "{}: element {} of /scored is {}. It must be 1 for a token that counts in the loss, or else 0.",
            info_.path.string(), first + i, wide[i]);
      }
      scored[i] = static_cast<uint8_t>(wide[i]);
    }
  }

 private:
  // Weft's digest covers a /scored that Weft wrote. Any other is read whole, so that no edit of it goes unnoticed.
  void open_scored() {
    if (!archive_.exists("/scored") && !archive_.exists(group_ + "/scored")) return;
    if (!group_.empty()) {
      throw InputError("{} is a parallel corpus, in which every target token counts. Delete its dataset scored.",
                       info_.path.string());
    }
    const CheckedColumn& column = scored_.emplace(archive_, group_, "/scored", digest_);
    info_.has_scored = true;
    if (column.size() != info_.tokens) {
      throw InputError("{}: /scored has {} elements, but /tokens has {}. Give it one for each token.",
                       info_.path.string(), column.size(), info_.tokens);
    }
    if (column.has_checksums()) return;
    constexpr int64_t step = 1 << 16;
    std::vector<uint8_t> scored;
    for (int64_t first = 0; first < info_.tokens; first += step) {
      scored.resize(std::min(step, info_.tokens - first));
      read_scored(first, scored);
      info_.digest = block_checksum(std::as_bytes(std::span(scored)), info_.digest, 0);
      activity::tick();
    }
  }

  std::string object() const { return group_.empty() ? "/" : group_; }

  TokenizerSpec read_checked_tokenizer() const {
    const std::string name = group_ + "/tokenizer";
    TokenizerSpec spec = read_tokenizer(archive_, name);
    if (digest_ && archive_.has_attribute(name, kTokenizerChecksum) &&
        archive_.get_uint(name, kTokenizerChecksum) != tokenizer_checksum(spec)) {
      refuse_damaged(archive_.path(), group_, name + " does not match its checksum");
    }
    return spec;
  }

  void read_raw_tokens(int64_t first, std::span<int64_t> ids) const override { tokens_.read(first, ids); }

  void read_raw_offsets(int64_t first, std::span<int64_t> offsets) const override {
    return offsets_ ? offsets_->read(first, offsets) : StoredCorpus::read_raw_offsets(first, offsets);
  }

  std::string offsets_name() const override { return fmt::format("{}: {}/offsets", info_.path.string(), group_); }
  std::string cure_for_ids() const override { return "Correct vocab_size or the tokens."; }

  std::string group_;
  hdf5::Archive archive_;
  std::optional<uint64_t> digest_;
  CheckedColumn tokens_;
  std::optional<CheckedColumn> offsets_;
  std::optional<CheckedColumn> scored_;
};

}  // namespace

std::optional<Sides> sides_of(const Path& path) {
  return with_second_reading(path, [&]() -> std::optional<Sides> {
    const hdf5::Archive archive = open_archive(path);
    if (!archive.exists(kSourceGroup)) return std::nullopt;
    const auto language = [&](const char* name) {
      std::string text = archive.has_attribute("/", name) ? archive.get_string("/", name) : "";
      check_language(text, fmt::format("{}: {}", path.string(), name));
      return text;
    };
    return Sides{.languages = {language("source_lang"), language("target_lang")},
                 .has_target = archive.exists(kTargetGroup)};
  });
}

std::unique_ptr<Corpus> open(const Path& path, const std::string& group) {
  return with_second_reading(path, [&] { return std::make_unique<Reader>(path, group); });
}

std::unique_ptr<Corpus> open_raw_text(const Path& path, const std::string& group) {
  const std::string text = group + "_text";
  const bool is_kept = with_second_reading(path, [&] {
    const hdf5::Archive archive = open_archive(path);
    return archive.exists(text) && read_digest(archive, group).has_value();
  });
  return is_kept ? open(path, text) : nullptr;
}

}  // namespace weft::token_file
