#include "prep/foreign_splits.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "corpus/data_folders.hpp"
#include "corpus/indexed_dataset.hpp"
#include "corpus/stored_corpus.hpp"

namespace weft {
namespace {

// Ids end to end, as one document: llm.c's after a header of 256 integers, or nanoGPT's with nothing around them.
class FlatFile final : public StoredCorpus {
 public:
  FlatFile(const Path& path, const IdMeaning& meaning) : file_(path, File::Mode::read), origin_(meaning.origin) {
    std::array<int32_t, 256> header{};
    const int64_t bytes = file_.size();
    file_.read_at(0, std::as_writable_bytes(std::span(header)).first(std::min<int64_t>(bytes, sizeof header)));
    const bool is_llmc = header[0] / 10'000 == 2024;  // its magic numbers are dates
    if (is_llmc && header[0] != 20240520 && header[0] != 20240801) {
      throw InputError("{} is a file of llm.c's, but not of tokens to train on. Move it away, or name the others.",
                       path.string());
    }
    ids_ = {is_llmc ? int64_t{sizeof header} : 0, header[0] == 20240801 ? hdf5::Type::u32 : hdf5::Type::u16};
    const int64_t width = hdf5::size_of(ids_.type);
    const int64_t tokens = is_llmc ? header[2] : bytes / width;
    if (tokens < 0 || ids_.offset + tokens * width != bytes) {
      throw InputError("{} is truncated or damaged: {} bytes do not fit {} ids of {} bits. Copy or make it again.",
                       path.string(), bytes, tokens, 8 * width);
    }
    const auto is_wide_id = [&](int32_t id) { return id >= 0 && id < meaning.vocabulary.size; };
    const bool varies = std::ranges::min(header) != std::ranges::max(header);
    if (!is_llmc && bytes >= int64_t{sizeof header} && varies && std::ranges::all_of(header, is_wide_id)) {
      throw InputError("{} seems to hold ids of more than 16 bits, with no header to say so. Write it with h5py.",
                       path.string());
    }
    info_ = {.path = path,
             .tokens = tokens,
             .documents = 1,
             .vocabulary = meaning.vocabulary,
             .tokenizer = meaning.tokenizer};
    check_ends();
    info_.digest = sampled_digest();
  }

 private:
  void read_raw_tokens(int64_t first, std::span<int64_t> ids) const override { ids_.read(file_, first, ids); }
  std::string offsets_name() const override { return info_.path.string(); }
  std::string cure_for_ids() const override { return fmt::format("Check that {} belongs to it.", origin_); }

  File file_;
  IntegerArray ids_;
  std::string origin_;
};

bool is_data_bin(const Path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const auto any = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& n) { return n.starts_with(start) && n.ends_with(end); });
  };
  return any("dict.", ".txt") && any("", ".idx");
}

// Without train1, train2, ..., which continue train.
std::set<std::string> splits_of_data_bin(const Path& data) {
  std::set<std::string> splits;
  for (const Path& folder : folders_of(data)) {
    for (const std::string& name : list_folder(folder)) {
      if (name.ends_with(".idx") && !name.starts_with('.')) splits.insert(name.substr(0, name.find('.')));
    }
    for (int64_t next = 1; splits.contains("train") && splits.erase(fmt::format("train{}", next)) > 0;) ++next;
  }
  return splits;
}

std::vector<ForeignSplit> open_data_bin_splits(const PrepOptions& options) {
  if (options.vocab_size > 0 || options.eos_id >= 0) {
    throw InputError("--vocab-size and --eos-id have no use with a data-bin, which has a dictionary. Leave them out.");
  }
  const Languages languages{options.source_lang, options.target_lang};
  const bool parallel = languages != Languages() || is_parallel(options.from);
  std::vector<ForeignSplit> splits;
  for (const std::string& name : splits_of_data_bin(options.from)) {
    if (parallel ? !has_parallel_split(options.from, name, languages) : !has_split(options.from, name)) {
      log::warn("the files of {} in {} are not of the same languages, and are left out", name, options.from);
      continue;
    }
    ForeignSplit& split = splits.emplace_back(ForeignSplit{name});
    if (parallel) {
      ParallelCorpus corpus = open_parallel_corpus(options.from, name, languages);
      split.languages = corpus.languages;
      split.sides.push_back(std::move(corpus.source));
      if (corpus.target) split.sides.push_back(std::move(corpus.target));
    } else {
      const CorpusInfo& info = split.sides.emplace_back(open_corpus(options.from, name))->info();
      if (info.has_scored)
        throw InputError("{} has /scored, which --from would lose. Train on that file as it is.", info.path.string());
    }
    for (const auto& side : split.sides) {
      split.tokenizers.push_back(attach_tokenizer(*side->info().tokenizer, side->info().vocabulary, options.tokenizer));
    }
  }
  if (splits.empty()) {
    throw InputError("{} has no split in these languages. Check --source-lang and --target-lang.", options.from);
  }
  return splits;
}

IdMeaning meaning_from_flags(const PrepOptions& options) {
  if (!options.source_lang.empty() || !options.target_lang.empty()) {
    throw InputError("{} is not a data-bin with dictionaries, so it has no languages to choose from.", options.from);
  }
  const std::string& kind = options.tokenizer.bpe;
  const bool has_tokenizer = !kind.empty() && kind != "none";
  if (!has_tokenizer && options.vocab_size == 0) {
    throw InputError("{} does not say what its ids are. Give --bpe and its files, or --vocab-size.", options.from);
  }
  Vocabulary vocabulary{.size = options.vocab_size, .eos_id = static_cast<int32_t>(options.vocab_size - 1)};
  if (has_tokenizer) vocabulary = make_tokenizer(read_tokenizer_files(options.tokenizer))->vocabulary();
  if (options.vocab_size > 0) vocabulary.size = options.vocab_size;
  if (options.eos_id >= vocabulary.size) {
    throw InputError("--eos-id is {}, but must be below the vocabulary's size, {}.", options.eos_id, vocabulary.size);
  }
  if (options.eos_id >= 0) vocabulary.eos_id = static_cast<int32_t>(options.eos_id);
  return {.vocabulary = vocabulary,
          .tokenizer = attach_tokenizer({}, vocabulary, options.tokenizer),
          .origin = options.vocab_size > 0 ? "--vocab-size" : "--bpe " + kind};
}

// The .bin files of a folder, or the one that this path is the name, the index or the prefix of.
std::vector<Path> bin_files_at(const Path& path) {
  if (kind_of(path) != PathKind::folder) {
    if (path.extension() == ".idx") return {Path(path).replace_extension(".bin")};
    return {is_present(path) || !is_present(index_of(path)) ? path : Path(path.string() + ".bin")};
  }
  std::vector<Path> files;
  for (const std::string& name : list_folder(path)) {
    if (name.ends_with(".bin") && !name.starts_with('.')) files.push_back(path / name);
  }
  if (files.empty()) throw InputError("{} has no .bin files. Check the path of --from.", path.string());
  return files;
}

// By the last word of its name that tells, as in fineweb_val_000000.bin.
std::string split_of(const Path& file) {
  std::string words = file.stem().string();
  for (char& c : words) c = std::isalpha(static_cast<unsigned char>(c)) != 0 ? static_cast<char>(c | 0x20) : ' ';
  const auto held_out = {"val", "valid", "validation", "dev", "eval", "heldout", "holdout"};
  std::string found = "train";
  for (const std::string& word : split(words, ' ')) {
    if (std::ranges::count(held_out, word) > 0) found = "valid";
    if (word == "test" || word == "train") found = word;
  }
  return found;
}

std::vector<ForeignSplit> open_loose_splits(const PrepOptions& options) {
  std::map<std::string, std::vector<Path>> files;
  for (const Path& entry : folders_of(options.from)) {
    for (const Path& file : bin_files_at(entry)) {
      const File readable(file, File::Mode::read);
      files[split_of(file)].push_back(file);
    }
  }
  const IdMeaning meaning = meaning_from_flags(options);
  std::vector<ForeignSplit> splits;
  for (const auto& [name, paths] : files) {
    log::info("{} is {}{}", name, paths.front().string(),
              paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");
    std::vector<std::unique_ptr<Corpus>> parts;
    for (const Path& path : paths) {
      const Path prefix = Path(path).replace_extension();
      const IdMeaning bare{.vocabulary = meaning.vocabulary, .origin = meaning.origin};
      parts.push_back(is_present(index_of(prefix)) ? open_indexed_dataset(prefix, bare)
                                                   : std::make_unique<FlatFile>(path, bare));
    }
    ForeignSplit& added = splits.emplace_back(ForeignSplit{.name = name, .tokenizers = {meaning.tokenizer}});
    added.sides.push_back(concatenate(std::move(parts)));
  }
  return splits;
}

}  // namespace

std::vector<ForeignSplit> open_foreign_splits(const PrepOptions& options) {
  return is_data_bin(folders_of(options.from).front()) ? open_data_bin_splits(options) : open_loose_splits(options);
}

}  // namespace weft
