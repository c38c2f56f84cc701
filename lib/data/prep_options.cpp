#include "data/prep_options.hpp"

#include "core/text.hpp"
#include "data/dictionary.hpp"
#include "data/gpt2_tokenizer.hpp"

namespace weft {
namespace {

constexpr int64_t kMostWorkers = 4096;
constexpr int64_t kLargestPaddingFactor = 1 << 20;

void check_range(const char* flag, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest) throw InputError("{} is {}, but must be at least {}.", flag, value, lowest);
  if (value > highest) throw InputError("{} is {}, but must be at most {}.", flag, value, highest);
}

void check_dictionary_options(const PrepOptions& options) {
  check_range("--thresholdsrc", options.thresholdsrc, -1, INT64_MAX);
  check_range("--nwordssrc", options.nwordssrc, -1, INT64_MAX);
  check_range("--padding-factor", options.padding_factor, 1, kLargestPaddingFactor);
  if (options.bpe == "bytes" && !options.srcdict.empty()) {
    throw InputError("--srcdict has no use with --bpe bytes. Leave it out.");
  }
  if (options.bpe == "none" && options.srcdict.empty()) {
    if (!options.trainpref.empty()) return;
    throw InputError("--bpe none needs a dictionary. Give --trainpref to make one, or --srcdict.");
  }
  const PrepOptions defaults;
  for (const auto& [flag, given] : {std::pair{"--thresholdsrc", options.thresholdsrc > 0},
                                    {"--nwordssrc", options.nwordssrc > 0},
                                    {"--padding-factor", options.padding_factor != defaults.padding_factor}}) {
    if (!given) continue;
    throw InputError("{} shapes a new dictionary, but none is made with {}. Leave it out.", flag,
                     options.srcdict.empty() ? "--bpe " + options.bpe : "--srcdict");
  }
}

std::vector<Path> paths_in(const char* flag, const std::string& list, const std::string& language) {
  if (list.empty()) return {};
  const std::string suffix = language.empty() ? "" : "." + language;
  std::error_code ignored;
  if (std::filesystem::exists(list + suffix, ignored)) return {list + suffix};  // its commas are part of its name
  std::vector<Path> paths;
  for (const std::string& entry : split(list, ',')) {
    if (!entry.empty()) paths.emplace_back(entry + suffix);
  }
  if (paths.empty()) throw InputError("{} names no file.", flag);
  return paths;
}

}  // namespace

void check_prep_options(const PrepOptions& options) {
  if (options.bpe != "none" && options.bpe != "bytes" && options.bpe != "gpt2") {
    throw InputError("--bpe {} is not known. Choose none, bytes or gpt2.", options.bpe);
  }
  if (options.documents != "lines" && options.documents != "files") {
    throw InputError("--documents {} is not known. Choose lines or files.", options.documents);
  }
  if (options.trainpref.empty() && options.validpref.empty() && options.testpref.empty()) {
    throw InputError("there is no text to prepare. Give --trainpref, --validpref or --testpref.");
  }
  if (options.destdir.empty()) throw InputError("--destdir is empty. Name a folder.");
  check_range("--workers", options.workers, 0, kMostWorkers);
  for (const auto& [flag, given] : {std::pair{"--gpt2-encoder-json", !options.gpt2_encoder_json.empty()},
                                    {"--gpt2-vocab-bpe", !options.gpt2_vocab_bpe.empty()}}) {
    if (options.bpe == "gpt2" && !given) throw InputError("--bpe gpt2 needs {}. Weft downloads nothing.", flag);
    if (options.bpe != "gpt2" && given) throw InputError("{} needs --bpe gpt2. Add that, or leave it out.", flag);
  }
  check_dictionary_options(options);
}

std::vector<SplitRequest> requested_splits(const PrepOptions& options) {
  std::vector<SplitRequest> splits;
  const auto add = [&](const std::string& name, const char* flag, const std::string& list, bool joined) {
    const std::vector<Path> paths = paths_in(flag, list, options.source_lang);
    for (size_t i = 0; i < paths.size(); ++i) {
      if (i == 0 || !joined) splits.push_back({i == 0 ? name : name + std::to_string(i), {}});
      splits.back().paths.push_back(paths[i]);
    }
  };
  add("train", "--trainpref", options.trainpref, true);
  add("valid", "--validpref", options.validpref, options.documents == "files");
  add("test", "--testpref", options.testpref, options.documents == "files");
  return splits;
}

TokenizerSpec read_tokenizer_files(const PrepOptions& options) {
  TokenizerSpec spec{.kind = options.bpe};
  if (options.bpe == "gpt2") {
    const std::string& encoder = spec.files[kEncoderRole] = read_file(options.gpt2_encoder_json);
    const std::string& merges = spec.files[kMergesRole] = read_file(options.gpt2_vocab_bpe);
    const Gpt2Tokenizer checked({options.gpt2_encoder_json, encoder}, {options.gpt2_vocab_bpe, merges});
  }
  if (!options.srcdict.empty()) {
    const std::string text = Dictionary::parse(read_file(options.srcdict), options.srcdict).text();
    if (text.empty()) throw InputError("{} is empty. Give --srcdict a fairseq dict.txt.", options.srcdict);
    spec.files[kDictionaryRole] = text;
  }
  return spec;
}

}  // namespace weft
