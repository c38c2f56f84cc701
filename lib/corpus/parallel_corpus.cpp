#include "corpus/parallel_corpus.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/folder.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "corpus/data_folders.hpp"
#include "corpus/indexed_dataset.hpp"
#include "corpus/token_file.hpp"
#include "corpus/token_file_reader.hpp"

namespace weft {
namespace {

Languages reversed(const Languages& pair) {
  return {pair.target, pair.source};
}

std::optional<Languages> pair_named(const std::string& name) {
  const std::vector<std::string> both = split(name, '-');
  if (both.size() != 2 || both[0].empty() || both[1].empty()) return std::nullopt;
  return Languages{both[0], both[1]};
}

bool is_of_pair(const Path& file, const Languages& pair) {
  const std::optional<token_file::Sides> sides = is_present(file) ? token_file::sides_of(file) : std::nullopt;
  return sides && (sides->languages == pair || sides->languages == reversed(pair));
}

// The token file SPLIT.SOURCE-TARGET.h5, in either direction.
std::optional<Path> token_file_of(const Path& folder, const std::string& split, const Languages& pair) {
  for (const Languages& stored : {pair, reversed(pair)}) {
    Path file = folder / fmt::format("{}.{}.h5", split, name_of(stored));
    if (is_present(file)) return file;
  }
  return std::nullopt;
}

// The pairs of such token files, and of the files SPLIT.SOURCE-TARGET.LANGUAGE.idx. There the last part tells which
// hyphen is the one between them.
std::vector<Languages> pairs_in(const Path& folder) {
  std::vector<Languages> pairs;
  for (const std::string& name : list_folder(folder)) {
    const std::vector<std::string> parts = split(name, '.');
    if (parts.size() >= 3 && parts.back() == "h5") {
      const std::optional<Languages> pair = pair_named(parts[parts.size() - 2]);
      if (pair && std::ranges::count(pairs, *pair) == 0 && is_of_pair(folder / name, *pair)) pairs.push_back(*pair);
    }
    if (parts.size() < 4 || parts.back() != "idx") continue;
    const std::string& both = parts[parts.size() - 3];
    const std::string& one = parts[parts.size() - 2];
    Languages pair;
    if (both.starts_with(one + "-")) {
      pair = {one, both.substr(one.size() + 1)};
    } else if (both.ends_with("-" + one)) {
      pair = {both.substr(0, both.size() - one.size() - 1), one};
    } else {
      continue;
    }
    if (std::ranges::count(pairs, pair) == 0) pairs.push_back(pair);
  }
  return pairs;
}

std::string list_of(const std::vector<Languages>& pairs) {
  std::vector<std::string> names(pairs.size());
  std::ranges::transform(pairs, names.begin(), [](const Languages& pair) { return name_of(pair); });
  return join(names, ", ");
}

// Fills in what is missing of `wanted` from the names of a data-bin's files, if any pair fits.
Languages infer_languages(const Path& data, const Languages& wanted) {
  if (!wanted.source.empty() && !wanted.target.empty()) return wanted;
  std::vector<Languages> forward;
  std::vector<Languages> backward;
  for (const Languages& pair : pairs_in(folders_of(data).front())) {
    if (agree(pair, wanted)) forward.push_back(pair);
    if (agree(reversed(pair), wanted)) backward.push_back(reversed(pair));
  }
  const std::vector<Languages>& fitting = forward.empty() ? backward : forward;
  if (fitting.size() > 1) {
    throw InputError(
        "{} holds the pairs {}. Choose one with --source-lang and --target-lang, or several with --lang-pairs.",
        data.string(), list_of(fitting));
  }
  return fitting.empty() ? wanted : fitting.front();
}

// The start of the names of a split's files in a data-bin, in whichever direction it has the source.
std::optional<std::string> stem_of(const Path& folder, const std::string& split, const Languages& pair) {
  for (const Languages& stored : {pair, reversed(pair)}) {
    std::string stem = fmt::format("{}.{}-{}.", split, stored.source, stored.target);
    if (is_present(index_of(folder / (stem + pair.source)))) return stem;
  }
  return std::nullopt;
}

std::vector<SplitPart> parts_of(const Path& data, const std::string& split, const Languages& wanted) {
  check_language(wanted.source, "--source-lang");
  check_language(wanted.target, "--target-lang");
  return find_parts(data, split, [&](const Path& folder, const std::string& name) {
    const Languages pair = infer_languages(data, wanted);
    return token_file_of(folder, name, pair) || stem_of(folder, name, pair);
  });
}

[[noreturn]] void refuse_single_stream(const Path& path) {
  throw InputError(
      "{} has a single stream of tokens, but translation needs a parallel corpus. Give --task language_modeling, or "
      "run weft prep with --source-lang and --target-lang.",
      path.string());
}

ParallelCorpus open_token_file(const Path& path, const Languages& wanted) {
  const std::optional<token_file::Sides> sides = token_file::sides_of(path);
  if (!sides) refuse_single_stream(path);
  const bool forward = agree(sides->languages, wanted);
  if (!forward && !(sides->has_target && agree(reversed(sides->languages), wanted))) {
    throw InputError("{} holds {}{}, not {}. Correct --source-lang and --target-lang.", path.string(),
                     sides->has_target ? "" : "only the source of ", name_of(sides->languages), name_of(wanted));
  }
  ParallelCorpus corpus{.languages = forward ? sides->languages : reversed(sides->languages),
                        .source = token_file::open(path, token_file::kSourceGroup),
                        .target = sides->has_target ? token_file::open(path, token_file::kTargetGroup) : nullptr};
  if (!forward) std::swap(corpus.source, corpus.target);
  if (corpus.target) {
    corpus.references = token_file::open_raw_text(path, forward ? token_file::kTargetGroup : token_file::kSourceGroup);
  }
  if (corpus.references && corpus.references->info().documents != corpus.target->info().documents) {
    throw InputError("{} has {} target sentences, but the raw text of {}. Run weft prep again.", path.string(),
                     corpus.target->info().documents, corpus.references->info().documents);
  }
  if (corpus.languages.source.empty()) corpus.languages.source = wanted.source;
  if (corpus.languages.target.empty()) corpus.languages.target = wanted.target;
  return corpus;
}

ParallelCorpus open_data_bin_part(const Path& data, const SplitPart& part, const Languages& pair) {
  const std::string stem = stem_of(part.folder, part.name, pair).value_or("");
  const auto open_side = [&](const std::string& language) -> std::unique_ptr<Corpus> {
    const Path prefix = part.folder / (stem + language);
    if (!is_present(index_of(prefix))) return nullptr;
    const std::string dictionary = fmt::format("dict.{}.txt", language);
    const Path folder = is_present(part.folder / dictionary) ? part.folder : folders_of(data).front();
    return open_data_bin(prefix, folder / dictionary);
  };
  ParallelCorpus corpus{.languages = pair};
  corpus.source = open_side(pair.source);
  corpus.target = open_side(pair.target);
  return corpus;
}

ParallelCorpus open_part(const Path& data, const SplitPart& part, const Languages& wanted) {
  const Languages pair = part.is_token_file ? wanted : infer_languages(data, wanted);
  if (const std::optional<Path> file = token_file_of(part.folder, part.name, pair)) return open_token_file(*file, pair);
  return part.is_token_file ? open_token_file(part.token_file(), pair) : open_data_bin_part(data, part, pair);
}

bool holds_pair(const Path& folder, const std::string& split, const Languages& pair) {
  refresh_path(folder);
  return token_file_of(folder, split, pair) || stem_of(folder, split, pair) ||
         is_of_pair(folder / (split + ".h5"), pair);
}

[[noreturn]] void refuse_missing(const Path& data, const std::string& split, const Languages& wanted) {
  const Path folder = folders_of(data).front();
  const std::vector<Languages> pairs = pairs_in(folder);
  if (!pairs.empty()) {
    throw InputError("{} has no split named {} for {}. Its pairs are {}. Choose another split, or other languages.",
                     data.string(), split, name_of(infer_languages(data, wanted)), list_of(pairs));
  }
  if (has_split(data, split)) refuse_single_stream(data);
  throw InputError("{}.h5 is missing. Make it with weft prep, or choose another split.", (folder / split).string());
}

}  // namespace

bool agree(const Languages& a, const Languages& b) {
  const auto same = [](const std::string& x, const std::string& y) { return x.empty() || y.empty() || x == y; };
  return same(a.source, b.source) && same(a.target, b.target);
}

std::string name_of(const Languages& pair) {
  return fmt::format("{}-{}", pair.source.empty() ? "*" : pair.source, pair.target.empty() ? "*" : pair.target);
}

std::vector<Languages> parse_pairs(const std::string& list) {
  std::vector<Languages> pairs;
  for (const std::string& name : split(list, ',')) {
    const std::optional<Languages> pair = pair_named(name);
    if (!pair || pair->source == pair->target || !limits::is_plain_name(name)) {
      throw InputError("'{}' is no pair of two languages. Write it like en-de, with one hyphen.",
                       name.substr(0, limits::kNameBytes));
    }
    pairs.push_back(*pair);
  }
  return pairs;
}

std::optional<Path> folders_with_pair(const Path& data, const std::string& split, const Languages& pair) {
  check_folders(data);
  std::vector<std::string> folders;
  for (const Path& folder : folders_of(data)) {
    if (holds_pair(folder, split, pair)) folders.push_back(folder.string());
  }
  return folders.empty() ? std::nullopt : std::optional<Path>(join(folders, ":"));
}

void check_language(const std::string& language, const std::string& origin) {
  if (language.empty() || limits::is_plain_name(language)) return;
  throw InputError("{} '{}' cannot be a language. Give a short name with no slash, such as en.", origin,
                   language.substr(0, limits::kNameBytes));
}

bool is_parallel(const Path& data) {
  const Path folder = folders_of(data).front();
  refresh_path(folder);
  for (const std::string split : {"train", "valid", "test"}) {
    if (is_present(folder / (split + ".h5"))) return token_file::sides_of(folder / (split + ".h5")).has_value();
  }
  return !pairs_in(folder).empty();
}

bool has_parallel_split(const Path& data, const std::string& split, const Languages& languages) {
  return !parts_of(data, split, languages).empty();
}

ParallelCorpus open_parallel_corpus(const Path& data, const std::string& split, const Languages& languages) {
  check_folders(data);
  const std::vector<SplitPart> parts = parts_of(data, split, languages);
  if (parts.empty()) refuse_missing(data, split, languages);
  Languages pair = languages;
  std::vector<std::unique_ptr<Corpus>> sources;
  std::vector<std::unique_ptr<Corpus>> targets;
  std::vector<std::unique_ptr<Corpus>> references;
  for (const SplitPart& part : parts) {
    ParallelCorpus opened = open_part(data, part, pair);
    pair = opened.languages;
    const CorpusInfo& source = opened.source->info();
    if (opened.target && opened.target->info().documents != source.documents) {
      throw InputError("{} has {} source sentences, but {} has {} target sentences. Prepare both sides again.",
                       source.path.string(), source.documents, opened.target->info().path.string(),
                       opened.target->info().documents);
    }
    sources.push_back(std::move(opened.source));
    if (opened.target) targets.push_back(std::move(opened.target));
    if (opened.references) references.push_back(std::move(opened.references));
  }
  if (!targets.empty() && targets.size() != sources.size()) {
    throw InputError("{}: some parts of {} have no target. Prepare both sides of each.", data.string(), split);
  }
  ParallelCorpus corpus{.languages = pair, .source = concatenate(std::move(sources))};
  if (!targets.empty()) corpus.target = concatenate(std::move(targets));
  if (references.size() == parts.size()) corpus.references = concatenate(std::move(references));
  return corpus;
}

}  // namespace weft
