#include "prep/prep_options.hpp"

#include <initializer_list>
#include <utility>

#include "core/folder.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "corpus/parallel_corpus.hpp"
#include "prep/pipes.hpp"
#include "prep/unpack.hpp"
#include "tokenize/learn_bpe.hpp"

namespace weft {
namespace {

constexpr int64_t kLargestPaddingFactor = 1 << 20;

using GivenFlags = std::initializer_list<std::pair<const char*, bool>>;

void check_range(const char* flag, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest) throw InputError("{} is {}, but must be at least {}.", flag, value, lowest);
  if (value > highest) throw InputError("{} is {}, but must be at most {}.", flag, value, highest);
}

void refuse_unused(GivenFlags flags, const std::string& when) {
  for (const auto& [flag, given] : flags) {
    if (given) throw InputError("{} has no use {}. Leave it out.", flag, when);
  }
}

void refuse_limits(const PrepOptions& options, bool source, bool target, const std::string& when) {
  refuse_unused({{"--thresholdsrc", source && options.thresholdsrc > 0},
                 {"--nwordssrc", source && options.nwordssrc > 0},
                 {"--thresholdtgt", target && options.thresholdtgt > 0},
                 {"--nwordstgt", target && options.nwordstgt > 0},
                 {"--padding-factor", source && target && options.padding_factor != PrepOptions().padding_factor}},
                when);
}

void check_conversion(const PrepOptions& options) {
  refuse_unused({{"--trainpref", !options.trainpref.empty()},
                 {"--validpref", !options.validpref.empty()},
                 {"--testpref", !options.testpref.empty()},
                 {"--model", !options.model.empty()},
                 {"--only-source", options.only_source},
                 {"--documents", options.documents != PrepOptions().documents},
                 {"--srcdict", !options.srcdict.empty()},
                 {"--tgtdict", !options.tgtdict.empty()},
                 {"--joined-dictionary", options.joined_dictionary}},
                "with --from, which keeps the ids as they are");
  refuse_limits(options, true, true, "with --from, which keeps the ids as they are");
  check_tokenizer_options(options.tokenizer);
}

void check_with_model(const PrepOptions& options) {
  const TokenizerOptions& tokenizer = options.tokenizer;
  const std::string when = "with --model, which gives the ids of that model's tokenizer";
  refuse_unused({{"--bpe", !tokenizer.bpe.empty()},
                 {"--gpt2-encoder-json", !tokenizer.gpt2_encoder_json.empty()},
                 {"--gpt2-vocab-bpe", !tokenizer.gpt2_vocab_bpe.empty()},
                 {"--sentencepiece-model", !tokenizer.sentencepiece_model.empty()},
                 {"--tokenizer-json", !tokenizer.tokenizer_json.empty()},
                 {"--vocab-size", options.vocab_size > 0},
                 {"--eos-id", options.eos_id >= 0},
                 {"--eos-token", !tokenizer.eos_token.empty() && !options.target_lang.empty()},
                 {"--srcdict", !options.srcdict.empty()},
                 {"--tgtdict", !options.tgtdict.empty()},
                 {"--joined-dictionary", options.joined_dictionary}},
                when);
  refuse_limits(options, true, true, when);
}

void check_languages(const PrepOptions& options) {
  if (options.target_lang.empty()) return;
  if (options.source_lang.empty()) throw InputError("--target-lang needs --source-lang. Add that.");
  if (options.source_lang == options.target_lang) {
    throw InputError("--source-lang and --target-lang are both {}. Give the sides different names.",
                     options.source_lang);
  }
  if (options.documents != "lines") {
    throw InputError("a parallel corpus pairs lines, so --documents {} cannot be used. Leave it out.",
                     options.documents);
  }
}

void check_tokenizer(const PrepOptions& options) {
  const bool sentencepiece = options.tokenizer.bpe == "sentencepiece";
  const bool learns = (sentencepiece && options.tokenizer.sentencepiece_model.empty()) ||
                      (options.tokenizer.bpe == "hf" && options.tokenizer.tokenizer_json.empty());
  check_tokenizer_options(options.tokenizer, learns);
  refuse_unused({{"--eos-id", options.eos_id >= 0}}, "without --from");
  refuse_unused({{"--vocab-size", !learns && options.vocab_size > 0}},
                "unless --bpe sentencepiece or hf learns a model");
  if (sentencepiece && options.documents == "files") {
    throw InputError("--bpe sentencepiece encodes lines or JSON Lines, so --documents files cannot be used.");
  }
  if (!learns) return;
  if (options.vocab_size == 0 || options.trainpref.empty() || !options.srcdict.empty() || !options.tgtdict.empty()) {
    throw InputError("--bpe {} needs {}. To learn a model, give --vocab-size and --trainpref, and no dictionary.",
                     options.tokenizer.bpe, sentencepiece ? "--sentencepiece-model" : "--tokenizer-json");
  }
  check_range("--vocab-size", options.vocab_size, sentencepiece ? Dictionary::kUnknown + 2 : kSmallestByteLevelBpe,
              sentencepiece ? 1 << 24 : 1 << 20);
}

void check_dictionaries(const PrepOptions& options) {
  const std::vector<SideRequest> sides = requested_sides(options);
  const bool has_target = sides.size() > 1;
  if (options.joined_dictionary && !options.srcdict.empty() && !options.tgtdict.empty()) {
    throw InputError("--joined-dictionary takes one dictionary. Leave out --srcdict or --tgtdict.");
  }
  if (!has_target) {
    refuse_unused({{"--tgtdict", !options.tgtdict.empty() && !options.joined_dictionary},
                   {"--joined-dictionary", options.joined_dictionary && sides[0].dictionary.empty()}},
                  "with one language");
    refuse_limits(options, false, true, "with one language");
  }
  if (options.joined_dictionary) {
    refuse_unused({{"--thresholdtgt", options.thresholdtgt > 0 && options.thresholdtgt != options.thresholdsrc},
                   {"--nwordstgt", options.nwordstgt > 0 && options.nwordstgt != options.nwordssrc}},
                  "with --joined-dictionary, which follows the flags for the source");
  }
  const std::string kind = tokenizer_kind(options);
  if (options.target_lang.empty() && kind != "none") {
    refuse_unused({{"--srcdict", kind == "bytes" && !options.srcdict.empty()}}, "with --bpe bytes");
    refuse_limits(options, true, true, fmt::format("with --bpe {} and one language, as no dictionary is made", kind));
  }
  refuse_limits(options, !sides.front().makes_dictionary, !sides.back().makes_dictionary,
                "with a dictionary that is given");
  for (const SideRequest& side : sides) {
    if (!side.makes_dictionary || !options.trainpref.empty()) continue;
    throw InputError("a dictionary is needed. Give --trainpref to make one, or {}.",
                     &side == sides.data() ? "--srcdict" : "--tgtdict");
  }
}

// PREF.LANG may be packed.
Path with_language(const std::string& prefix, const std::string& language) {
  if (language.empty()) return prefix;
  if (is_descriptor(prefix)) {
    throw InputError("{0} is a pipe, but the text of {1} is looked for in PREF.{1}. Make that with mkfifo.", prefix,
                     language);
  }
  std::string plain = fmt::format("{}.{}", prefix, language);
  for (const char* ending : kPackedEndings) {
    if (!is_present(plain) && is_present(plain + ending)) return plain + ending;
  }
  return plain;
}

// -s en --trainpref train.en, where `path` is then train.en.en.
void refuse_doubled_language(const char* flag, const Path& prefix, const Path& path, const std::string& language) {
  if (language.empty() || prefix.extension() != "." + language || is_present(path) || !is_present(prefix)) return;
  throw InputError("{0} {1} would read {2}, since the language is added to the name. Give {0} {3}.", flag,
                   prefix.string(), path.string(), Path(prefix).replace_extension().string());
}

// One of several pairs has its text in PREF.en-de.LANG or PREF.de-en.LANG, or else shares PREF.LANG with the others.
std::string with_pair(const std::string& prefix, const PrepOptions& options) {
  if (options.lang_pairs.empty()) return prefix;
  std::string own = fmt::format("{}.{}-{}", prefix, options.source_lang, options.target_lang);
  const std::string reversed = fmt::format("{}.{}-{}", prefix, options.target_lang, options.source_lang);
  for (const std::string& stem : {own, reversed, prefix}) {
    if (is_present(with_language(stem, options.source_lang)) || is_present(with_language(stem, options.target_lang)))
      return stem;
  }
  return own;
}

std::vector<Path> paths_in(const PrepOptions& options, const char* flag, const std::string& list,
                           const std::string& language) {
  if (list.empty()) return {};
  const auto path_of = [&](const std::string& prefix) { return with_language(with_pair(prefix, options), language); };
  if (is_present(path_of(list))) return {path_of(list)};  // with commas in its name
  std::vector<Path> paths;
  for (const std::string& entry : split(list, ',')) {
    if (entry.empty()) continue;
    refuse_doubled_language(flag, entry, paths.emplace_back(path_of(entry)), language);
  }
  if (paths.empty()) throw InputError("{} names no file.", flag);
  return paths;
}

}  // namespace

void check_prep_options(const PrepOptions& options) {
  const bool may_be_json = options.documents.empty() || options.documents == "jsonl";
  const bool is_chat = options.documents == "chat";
  if (options.documents != "lines" && options.documents != "files" && !may_be_json && !is_chat) {
    throw InputError("--documents {} is not known. Choose lines, files, jsonl or chat.", options.documents);
  }
  refuse_unused({{"--chat-template", !is_chat && !options.chat.chat_template.empty()},
                 {"--chat-template-kwargs", !is_chat && !options.chat.variables.empty()}},
                "without --documents chat");
  refuse_unused({{"--json-key", !may_be_json && options.json_key != PrepOptions().json_key}},
                "without --documents jsonl");
  refuse_unused({{"--add-langs", !options.add_langs.empty() && (options.model.empty() || options.target_lang.empty())}},
                "without --model and a parallel corpus");
  if (options.destdir.empty()) throw InputError("--destdir is empty. Name a folder.");
  check_language(options.source_lang, "--source-lang");
  check_language(options.target_lang, "--target-lang");
  check_range("--workers", options.workers, 0, limits::kThreads);
  check_range("--vocab-size", options.vocab_size, 0, INT32_MAX);
  check_range("--padding-factor", options.padding_factor, 1, kLargestPaddingFactor);
  if (!options.from.empty()) return check_conversion(options);
  if (options.trainpref.empty() && options.validpref.empty() && options.testpref.empty()) {
    throw InputError("there is nothing to prepare. Give --trainpref, --validpref or --testpref, or else --from.");
  }
  check_languages(options);
  if (!options.model.empty()) return check_with_model(options);
  if (is_chat) throw InputError("--documents chat needs --model, the folder of the model that is to learn from them.");
  check_tokenizer(options);
  check_dictionaries(options);
}

std::vector<PrepOptions> options_by_pair(const PrepOptions& options) {
  if (options.lang_pairs.empty()) return {options};
  refuse_unused({{"--source-lang", !options.source_lang.empty()},
                 {"--target-lang", !options.target_lang.empty()},
                 {"--only-source", options.only_source},
                 {"--from", !options.from.empty()}},
                "with --lang-pairs");
  std::vector<PrepOptions> all;
  for (const Languages& pair : parse_pairs(options.lang_pairs)) {
    PrepOptions& own = all.emplace_back(options);
    own.source_lang = pair.source;
    own.target_lang = pair.target;
    own.joined_dictionary |= options.model.empty();
  }
  return all;
}

std::vector<SideRequest> requested_sides(const PrepOptions& options) {
  const bool parallel = !options.target_lang.empty();
  std::vector<SideRequest> sides;
  const auto add = [&](const std::string& language, const std::string& own, int64_t threshold, int64_t words) {
    const std::string given = own.empty() && options.joined_dictionary ? options.srcdict + options.tgtdict : own;
    sides.push_back(
        {.language = language,
         .dictionary = given,
         .makes_dictionary = given.empty() && options.model.empty() && (parallel || tokenizer_kind(options) == "none"),
         .limits = {threshold, words, options.padding_factor}});
  };
  add(options.source_lang, options.srcdict, options.thresholdsrc, options.nwordssrc);
  if (parallel && !options.only_source) {
    add(options.target_lang, options.tgtdict, options.thresholdtgt, options.nwordstgt);
  }
  return sides;
}

std::vector<SplitRequest> requested_splits(const PrepOptions& options, const std::string& language) {
  std::vector<SplitRequest> splits;
  const auto add = [&](const std::string& name, const char* flag, const std::string& list, bool is_one) {
    const std::vector<Path> paths = paths_in(options, flag, list, language);
    for (size_t i = 0; i < paths.size(); ++i) {
      if (i == 0 || !is_one) splits.push_back({i == 0 ? name : name + std::to_string(i), {}});
      splits.back().paths.push_back(paths[i]);
    }
  };
  add("train", "--trainpref", options.trainpref, true);
  const bool joined = options.documents.empty() ? has_pretrained_tokenizer(options) : options.documents != "lines";
  add("valid", "--validpref", options.validpref, joined);
  add("test", "--testpref", options.testpref, joined);
  return splits;
}

bool has_pretrained_tokenizer(const PrepOptions& options) {
  return !options.model.empty() || !options.tokenizer.tokenizer_json.empty();
}

std::string tokenizer_kind(const PrepOptions& options) {
  return options.tokenizer.bpe.empty() ? "none" : options.tokenizer.bpe;
}

std::string dictionary_name(const std::string& language) {
  return language.empty() ? "dict.txt" : fmt::format("dict.{}.txt", language);
}

bool holds_dictionary(const Path& path, const std::string& text) {
  return is_present(path) && Dictionary::parse(read_file(path), path.string()).text() == text;
}

}  // namespace weft
