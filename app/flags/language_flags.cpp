#include "app/flags/language_flags.hpp"

#include <set>

#include "core/folder.hpp"
#include "core/limits.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Between commas or on lines of their own.
std::vector<std::string> entries_of(const std::string& text, const std::string& origin) {
  std::vector<std::string> entries;
  lines::for_each(text, {}, origin, [&](std::string_view line, int64_t /*number*/) {
    for (const std::string& entry : split(line, ',')) {
      if (!trim(entry).empty()) entries.emplace_back(trim(entry));
    }
  });
  if (entries.empty()) throw InputError("is empty. List at least one.");
  std::set<std::string_view> seen;
  for (const std::string& entry : entries) {
    if (!limits::is_plain_name(entry) || entry.find_first_of(" \t") != std::string::npos)
      throw InputError("has '{}', which is no short name. Put commas between names.", entry.substr(0, 80));
    if (!seen.insert(entry).second) throw InputError("has {} twice. Remove one.", entry);
  }
  return entries;
}

}  // namespace

void declare_lang_pairs(Flags& flags, std::string& pairs, const std::string& help) {
  const auto set = [&pairs](const std::string& text) {
    std::error_code absent;
    const bool is_file = std::filesystem::is_regular_file(text, absent);
    pairs = join(entries_of(is_file ? read_text_file(text) : text, text), ",");
    parse_pairs(pairs);  // which checks them
  };
  flags.add_custom("lang-pairs", set, [&pairs] { return pairs; }, help);
}

void declare_language_tokens(Flags& flags, LanguageTokens& tokens) {
  flags.section("Many languages", Flags::Scope::job);
  declare_lang_pairs(flags, tokens.lang_pairs, "The directions, like en-de,en-fi, or a file that lists them.");
  const auto show = [&tokens] { return join(tokens.langs, ","); };
  flags.add_custom(
      "langs", [&tokens](const std::string& text) { tokens.langs = entries_of(text, "--langs"); }, show,
      "The languages that get a token, in the order of their ids. By default those of the pairs, sorted.");
  flags.add_custom(
      "lang-dict",
      [&tokens](const std::string& file) { tokens.langs = entries_of(read_text_file(parse_path(file)), file); },
      [] { return ""; }, "The same as a file, with a language on each line.");
  flags.add_one_of("encoder-langtok", tokens.encoder_langtok, {"src", "tgt"},
                   "Begin each source with the token of its own language, or of its target's.");
  flags.add("decoder-langtok", tokens.decoder_langtok, "Begin each target with the token of its language.");
  flags.add_one_of("lang-tok-style", tokens.style, {"multilingual", "mbart"}, "__de__, which is the default, or [de].");
}

void declare_pair_sampling(Flags& flags, PairSampling& sampling) {
  using Method = PairSampling::Method;
  flags.add_choice(
      "sampling-method", sampling.method,
      Names<Method>{{{"concat", Method::concat}, {"uniform", Method::uniform}, {"temperature", Method::temperature}}},
      "A pair's share of the samples follows its size, is the same for all, or lies between.");
  flags.add("sampling-temperature", sampling.temperature, "The share follows the size to the power of 1 over this.",
            {1e-3});
  flags.add("virtual-data-size", sampling.virtual_data_size,
            "Samples in an epoch. By default the largest pair is seen once, up to 1.5 times all the data.", {1, 1e11});
}

void check_language_tokens(Flags& flags, const std::string& task, bool translates, bool has_pairs) {
  if (flags.given("langs") && flags.given("lang-dict"))
    throw InputError("--langs and --lang-dict say the same thing. Give only one.");
  if (flags.given("lang-pairs") && !translates)
    throw InputError("--lang-pairs is for translation, and this is a language model. Leave it out.");
  if (flags.given("lang-pairs") && task == "translation")
    throw InputError("--task translation has one pair. For --lang-pairs, give --task {}.", kMultilingualTask);
  if (has_pairs) return;
  if (task == kMultilingualTask) flags.require("lang-pairs", "the directions to translate, like en-de,en-fi");
  for (const char* name : {"langs", "lang-dict", "encoder-langtok", "decoder-langtok", "lang-tok-style"}) {
    if (flags.given(name) && flags.value(name) != "false" && !flags.given("lang-pairs"))
      throw InputError("--{} needs --lang-pairs. Add that, or leave it out.", name);
  }
}

void check_pair_sampling(Flags& flags, const PairSampling& sampling) {
  const bool has_pairs = flags.given("lang-pairs");
  if (has_pairs && (flags.given("source-lang") || flags.given("target-lang")))
    throw InputError("--lang-pairs names the languages of training. Leave out --source-lang and --target-lang.");
  flags.note_unless(has_pairs, {"sampling-method", "sampling-temperature", "virtual-data-size"},
                    "without --lang-pairs");
  flags.note_unless(!has_pairs || sampling.method == PairSampling::Method::temperature, {"sampling-temperature"},
                    "without --sampling-method temperature");
  flags.note_unless(!has_pairs || sampling.method != PairSampling::Method::concat, {"virtual-data-size"},
                    "with --sampling-method concat");
}

}  // namespace weft
