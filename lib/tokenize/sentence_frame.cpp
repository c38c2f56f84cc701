#include "tokenize/sentence_frame.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/folder.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/model_tokenizer.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

Json object_of(const std::string& text, const std::string& name) {
  limits::check_json(text, name);
  const Json json = Json::parse(text, nullptr, false);
  return json.is_object() ? json : Json::object();
}

Json object_of(const TokenizerSpec& spec, const char* role) {
  return spec.files.contains(role) ? object_of(spec.files.at(role), role) : Json::object();
}

// transformers' class for a model whose files name none. Empty unless the model has an encoder.
std::string usual_class(Json config) {
  const Json& type = config["model_type"];
  if (type == "bart") return "BartTokenizer";
  if (type == "mbart") return "MBartTokenizer";
  if (type == "m2m_100") return "M2M100Tokenizer";
  return type == "marian" ? "MarianTokenizer" : "";
}

// These classes replace the post-processor of tokenizer.json.
std::string frame_of(const TokenizerSpec& spec, const Path& folder, int32_t eos) {
  Json settings = object_of(spec, kTokenizerConfigRole);
  Json config = object_of(spec, kHfConfig);
  std::string name = usual_class(config);
  for (const Json* given : {&config["tokenizer_class"], &settings["tokenizer_class"]}) {
    if (given->is_string()) name = given->get<std::string>();
  }
  if (name.starts_with("NllbTokenizer") && settings["legacy_behaviour"] == true) {
    throw InputError("{}: legacy_behaviour is true, but Weft puts NLLB's language before the text. Remove the key.",
                     (folder / kTokenizerConfigRole).string());
  }
  if (name.starts_with("MBartTokenizer")) return fmt::format("$A {} $L", eos);
  if (name.starts_with("MBart50Tokenizer") || name.starts_with("NllbTokenizer")) return fmt::format("$L $A {}", eos);
  if (name == "M2M100Tokenizer") return fmt::format("__$L__ $A {}", eos);
  if (name.starts_with("BartTokenizer") || name.starts_with("RobertaTokenizer")) {
    const std::string start = hf_settings_of(spec, folder).bos_token;
    return fmt::format("{} $A {}", start.empty() ? "<s>" : start, eos);
  }
  if (name == "MarianTokenizer" || !spec.files.contains(kTokenizerJsonRole)) return fmt::format("$A {}", eos);
  const std::string file = (folder / kTokenizerJsonRole).string();
  const HfListing listing = outline_hf_tokenizer(spec.files.at(kTokenizerJsonRole), file);
  if (listing.after != std::vector{eos})
    throw InputError("{}: post_processor must put the end token, and nothing else, after a sentence. Mend it.", file);
  return fmt::format("{}{}$A {}", fmt::join(listing.before, " "), listing.before.empty() ? "" : " ", eos);
}

// Added tokens past the model's ids get new rows, but for a last <mask>, which some fine-tuned models have dropped.
int64_t with_added_tokens(int64_t size, const TokenizerSpec& spec, const Vocabulary& own, const Path& folder) {
  if (own.size <= size || (own.size == size + 1 && find_token(spec, "<mask>") == size)) return size;
  const std::vector<HfSettings::Token> added =
      spec.files.contains(kTokenizerJsonRole)
          ? outline_hf_tokenizer(spec.files.at(kTokenizerJsonRole), (folder / kTokenizerJsonRole).string()).added
          : hf_settings_of(spec, folder).tokens;
  if (own.size - std::ranges::count_if(added, [&](const auto& token) { return token.id >= size; }) <= size)
    return own.size;
  throw InputError("the tokenizer of {} has {} ids, but vocab_size is {}. Copy the model's own.", folder.string(),
                   own.size, size);
}

void record_model_ids(TokenizerSpec& spec, const Vocabulary& own, const Path& folder, bool is_target) {
  Json config = object_of(spec, kHfConfig);
  const Json size =
      is_target && config["decoder_vocab_size"].is_number() ? config["decoder_vocab_size"] : config["vocab_size"];
  const Json pad = config["pad_token_id"];
  spec.files[kModelIdsRole] = fmt::format(
      "{} {}", size.is_number_integer() ? with_added_tokens(size.get<int64_t>(), spec, own, folder) : own.size,
      pad.is_number_integer() ? pad.get<int64_t>() : own.pad_id);
}

std::optional<int32_t> number_in(const std::string& word) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc{} && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

std::vector<std::string> words_of(const TokenizerSpec& spec, const char* role) {
  return spec.files.contains(role) ? split(spec.files.at(role), ' ') : std::vector<std::string>{};
}

// A language such as "en" is often a piece of words too, so the token must have the shape of a language's.
int32_t language_token(std::string word, const TokenizerSpec& spec, const std::string& language, const char* flag) {
  const char* examples = word == "$L" ? "en_XX for mBART, or eng_Latn for NLLB" : "en";
  if (language.empty()) throw InputError("the model needs {}. Give its code, such as {}.", flag, examples);
  word.replace(word.find("$L"), 2, language);
  const std::optional<int32_t> id = find_token(spec, word);
  if (id && word.find('_') != std::string::npos) return *id;
  throw InputError(
      "{} {}: the model has no language token {}. Use its own codes, such as {}, or add one with weft prep "
      "--add-langs.",
      flag, language, word, examples);
}

bool holds_encoder_decoder(const Path& folder) {
  const Path file = folder / kHfConfig;
  return kind_of(folder) == PathKind::folder && is_present(file) &&
         !usual_class(object_of(read_text_file(file), file.string())).empty();
}

}  // namespace

TokenizerSpec read_pair_tokenizer(const Path& folder, PairSide side) {
  auto [spec, own] = side_tokenizer(folder, side == PairSide::target);
  if (spec.kind.empty()) return spec;
  spec.files[kFrameRole] = frame_of(spec, folder, own.eos_id);
  spec.files[kStartIdsRole] = "";  // those are for documents
  record_model_ids(spec, own, folder, side == PairSide::target);
  return spec;
}

TokenizerSpec pair_tokenizer_for_data(const Path& folder, PairSide side) {
  if (!holds_encoder_decoder(folder)) {
    throw InputError(
        "--target-lang has no use with --model {}, which is not the folder of a bart, mbart, m2m_100 or marian model "
        "with its config.json. Leave it out.",
        folder.string());
  }
  TokenizerSpec spec = read_pair_tokenizer(folder, side);
  if (spec.kind.empty()) throw InputError("--model {} has no tokenizer. Download it too.", folder.string());
  for (const char* role : {kHfConfig, kHfGenerationConfig}) spec.files.erase(role);
  return spec;
}

Vocabulary model_vocabulary(const TokenizerSpec& spec, Vocabulary own) {
  const std::vector<std::string> words = words_of(spec, kModelIdsRole);
  if (words.empty()) return own;
  own.size = number_in(words.front()).value_or(0);
  own.pad_id = number_in(words.back()).value_or(-2);
  if (own.size > own.eos_id && own.pad_id >= -1 && own.pad_id < own.size) return own;
  throw InputError("the model's vocab_size leaves out its end token or its pad_token_id. Mend config.json.");
}

bool same_frame(const TokenizerSpec& a, const TokenizerSpec& b) {
  const auto beyond_the_end_token = [](const TokenizerSpec& spec) {
    const std::vector<std::string> words = words_of(spec, kFrameRole);
    return words.size() > 2 ? words : std::vector<std::string>{};
  };
  return beyond_the_end_token(a) == beyond_the_end_token(b);
}

bool has_language_token(const TokenizerSpec& spec) {
  return spec.files.contains(kFrameRole) && spec.files.at(kFrameRole).find("$L") != std::string::npos;
}

int64_t closing_tokens(const TokenizerSpec& spec) {
  return spec.files.contains(kFrameRole) && spec.files.at(kFrameRole).ends_with("$L") ? 2 : 1;
}

SentenceFrame::SentenceFrame(const TokenizerSpec& spec, const Tokenizer& tokenizer, const std::string& language,
                             const char* flag)
    : vocabulary(model_vocabulary(spec, tokenizer.vocabulary())) {
  if (!spec.files.contains(kFrameRole)) {
    after = {vocabulary.eos_id};
    return;
  }
  std::vector<int32_t>* part = &before;
  for (const std::string& word : words_of(spec, kFrameRole)) {
    if (word == "$A") {
      part = &after;
      continue;
    }
    std::optional<int32_t> id = number_in(word);
    if (word.find("$L") != std::string::npos) id = language_id = language_token(word, spec, language, flag);
    if (!id) id = find_token(spec, word);
    if (!id || *id < 0 || *id >= vocabulary.size)
      throw InputError("the model has no id for {}, which frames its sentences. Copy its files again.", word);
    part->push_back(*id);
  }
  if (std::ssize(after) != closing_tokens(spec) || after.front() != vocabulary.eos_id)
    throw InputError("the stored tokenizer's frame is damaged. Run weft prep again.");
}

void SentenceFrame::check_ids(std::span<const int32_t> ids, const Tokenizer& tokenizer) const {
  if (tokenizer.vocabulary().size <= vocabulary.size) return;
  for (const int32_t id : ids) {
    if (id < vocabulary.size) continue;
    throw InputError("the text has '{}', whose id is {}, but the model's vocab_size is {}. Remove it from the text.",
                     tokenizer.decode({&id, 1}), id, vocabulary.size);
  }
}

std::vector<int32_t> SentenceFrame::text_of(std::span<const int32_t> ids) const {
  std::vector<int32_t> text(ids.begin(), ids.end());
  if (before.size() + after.size() == 1) return text;
  std::erase_if(text, [&](int32_t id) { return std::ranges::count(before, id) + std::ranges::count(after, id) > 0; });
  return text;
}

}  // namespace weft
