#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "interop/export.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/hf_sentencepiece.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentencepiece_export.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kEndOfText = "<|endoftext|>";

Json special_token(const std::string& content, int32_t id) {
  return {{"id", id},        {"content", content}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"special", true},    {"normalized", false}};
}

// A byte that is a visible character of Latin-1 is written as that. The others take the code points from 256 on.
std::string from_bytes() {
  Json vocabulary{{kEndOfText, 256}};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    vocabulary[Json::parse(fmt::format(R"("\u{:04x}")", visible ? byte : next++)).get<std::string>()] = byte;
  }
  return gpt2_as_tokenizer_json(vocabulary.dump(), "", {});
}

Json from_words(const TokenizerSpec& tokenizer) {
  const Dictionary dictionary = Dictionary::parse(tokenizer.files.at(kDictionaryRole), "the stored dictionary");
  Json vocabulary = Json::object();
  for (int32_t id = 0; id < dictionary.vocabulary().size; ++id) vocabulary[std::string(dictionary.symbol_of(id))] = id;
  return {{"version", "1.0"},
          {"added_tokens", Json::array({special_token("</s>", vocabulary.at("</s>"))})},
          {"pre_tokenizer", {{"type", "WhitespaceSplit"}}},
          {"model", {{"type", "WordLevel"}, {"vocab", vocabulary}, {"unk_token", "<unk>"}}}};
}

// Gives a byte-level BPE the ids of a dictionary, whose words are its own ids in decimal.
void renumber(std::string& tokenizer_json, const std::string& eos, const TokenizerSpec& tokenizer) {
  const auto refuse = [&](const std::string& cause) {
    throw InputError(
        "--format hf cannot express the model's tokenizer, which is --bpe {} with the ids of a fairseq dictionary: {}. "
        "Use --format fairseq, or add --no-tokenizer for the weights and the config alone.",
        tokenizer.kind, cause);
  };
  const Dictionary dictionary = Dictionary::parse(tokenizer.files.at(kDictionaryRole), "the stored dictionary");
  Json json = Json::parse(tokenizer_json);
  if (!json["model"]["vocab"].is_object()) refuse("it is no BPE");
  Json vocabulary = Json::object();
  std::vector<bool> is_named(dictionary.vocabulary().size);
  for (const auto& [old_id, symbol] : list_hf_tokenizer(tokenizer_json, kTokenizerJsonRole).symbols) {
    const int32_t id = symbol == eos ? Dictionary::kEos : dictionary.id_of(std::to_string(old_id));
    if (id == Dictionary::kUnknown) refuse(fmt::format("that lacks the token '{}'", symbol));
    vocabulary[symbol] = id;
    is_named[id] = true;
  }
  for (int32_t id = 0; id < std::ssize(is_named); ++id) {
    std::string symbol(dictionary.symbol_of(id));
    while (!is_named[id] && !vocabulary.emplace(symbol, id).second) symbol += ' ';
  }
  for (Json& token : json["added_tokens"]) token["id"] = vocabulary.at(token.at("content").get<std::string>());
  json["model"]["vocab"] = std::move(vocabulary);
  json["post_processor"] = nullptr;
  tokenizer_json = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Returns the token that ends a text.
std::string add_tokenizer_json(ExportPlan& plan, const TokenizerSpec& tokenizer) {
  if (tokenizer.kind == "sentencepiece") {
    TokenizerJson json = sentencepiece_as_tokenizer_json(tokenizer);
    plan.files[kTokenizerJsonRole] = std::move(json.text);
    return json.eos_token;
  }
  make_tokenizer(tokenizer);  // which checks its files
  if (tokenizer.kind == "hf") {
    std::string& text = plan.files[kTokenizerJsonRole] = tokenizer.files.at(kTokenizerJsonRole);
    // A model that was trained from scratch may never have seen the start token that its tokenizer would add.
    if (!is_pretrained(tokenizer) && !tokenizer.files.contains(kStartIdsRole) &&
        text.find("TemplateProcessing") != std::string::npos) {
      Json json = Json::parse(text);
      json["post_processor"] = nullptr;
      text = json.dump();
    }
    return tokenizer.files.at(kEosTokenRole);
  }
  if (tokenizer.kind == "none") {
    plan.files[kTokenizerJsonRole] = from_words(tokenizer).dump(-1, ' ', false, Json::error_handler_t::replace);
    return "</s>";
  }
  plan.files[kTokenizerJsonRole] =
      tokenizer.kind == "gpt2"
          ? gpt2_as_tokenizer_json(tokenizer.files.at(kEncoderRole), tokenizer.files.at(kMergesRole), {})
          : from_bytes();
  return kEndOfText;
}

// The files of a folder's tokenizer that is more than a tokenizer.json go out as they came. False if there are none.
bool add_folders_tokenizer(ExportPlan& plan, const TokenizerSpec& tokenizer) {
  if (tokenizer.files.contains(kHfMergesFile)) {
    for (const char* name : {kVocabFile, kHfMergesFile}) {
      if (tokenizer.files.contains(name)) plan.files[name] = tokenizer.files.at(name);
    }
    return true;
  }
  if (has_piece_table_files(tokenizer)) {
    for (const char* name : kPieceTableFiles) {
      if (tokenizer.files.contains(name)) plan.files[name] = tokenizer.files.at(name);
    }
    return true;
  }
  const bool has_json = tokenizer.files.contains(kTokenizerJsonRole);
  const bool has_model = tokenizer.files.contains(kSentencePieceRole);
  const bool from_folder = tokenizer.kind.empty() ||
                           (tokenizer.kind == "sentencepiece" && (has_json || tokenizer.files.contains(kEosTokenRole)));
  if (!from_folder || tokenizer.files.contains(kDictionaryRole)) return false;
  if (has_json) plan.files[kTokenizerJsonRole] = tokenizer.files.at(kTokenizerJsonRole);
  if (has_model) plan.files[kHfSentencePieceFile] = tokenizer.files.at(kSentencePieceRole);
  return has_json || has_model;
}

// transformers' class for Marian runs SentencePiece itself, and may have a table for each side. False for other models.
bool add_marian_tokenizer(ExportPlan& plan, const ModelDescription& description) {
  const auto& [target, source] = description.tokenizers;
  const auto suits = [](const TokenizerSpec& side) {
    return side.kind == "sentencepiece" && side.files.contains(kDictionaryRole);
  };
  if (!description.model.encoder || !suits(source) || !suits(target)) return false;
  plan.files.merge(marian_tokenizer_files(source, target, description.model.decoder.max_positions));
  return true;
}

// A config that lists them all already is left as it is.
void list_end_ids(std::string& config, const std::vector<int32_t>& ids) {
  Json json = Json::parse(config, nullptr, false);
  if (!json.is_object()) throw InputError("the model's {} is not a JSON object. Mend it.", kHfGenerationConfig);
  const Json& listed = json["eos_token_id"];
  const auto is_listed = [&](int32_t id) { return std::find(listed.begin(), listed.end(), Json(id)) != listed.end(); };
  if (std::ranges::all_of(ids, is_listed)) return;
  json["eos_token_id"] = ids.size() == 1 ? Json(ids.front()) : Json(ids);
  config = json.dump(2) + "\n";
}

// Otherwise transformers takes the class of the model's type, which cuts text in its own way.
void name_tokenizer_class(ExportPlan& plan) {
  if (!plan.files.contains(kTokenizerConfigRole)) return;
  limits::check_json(plan.files[kTokenizerConfigRole], "the model's tokenizer_config.json");
  Json settings = Json::parse(plan.files[kTokenizerConfigRole], nullptr, false);
  if (!settings.is_object()) return;
  const Json name = settings.emplace("tokenizer_class", "PreTrainedTokenizerFast").first.value();
  if (Json::parse(plan.files.at(kHfConfig))["model_type"] == "qwen2" && name != "Qwen2Tokenizer" &&
      name != "Qwen2TokenizerFast") {
    // For this type AutoTokenizer takes Qwen's class whatever is named. In this file the first key runs no code: it
    // only makes that class load tokenizer.json as it is. The others keep it from adding its own special token.
    settings["trust_remote_code"] = true;
    for (const char* key : {"unk_token", "pad_token", "eos_token"}) settings.emplace(key, nullptr);
    log::warn(
        "transformers loads this tokenizer as it is, but after its save_pretrained it cuts text as Qwen does. Copy "
        "tokenizer.json and tokenizer_config.json from this export over those that it saves.");
  }
  plan.files[kTokenizerConfigRole] = settings.dump(2) + "\n";
}

}  // namespace

ExportPlan plan_hf_export(const ModelDescription& description, DType dtype) {
  const ModelSpec& spec = description.model;
  const TokenizerSpec& tokenizer = description.tokenizers.target;
  ExportPlan plan{.metadata = {{"format", "pt"}}};
  plan.places = [&format = family_of(spec).hf](const Parameter& parameter) {
    return std::vector{hf_place(*format, parameter, format->body)};
  };
  const std::vector<int32_t> start = start_ids(tokenizer, spec.decoder.vocabulary);
  const Json fresh = spec.encoder
                         ? fresh_pair_config(description)
                         : Json{{"bos_token_id", start.empty() ? spec.decoder.vocabulary.eos_id : start.front()}};
  plan.files[kHfConfig] =
      write_hf_config(spec, dtype, is_pretrained(tokenizer) ? tokenizer.files.at(kHfConfig) : fresh.dump());
  const bool as_it_came = add_folders_tokenizer(plan, tokenizer) || add_marian_tokenizer(plan, description);
  if (!as_it_came && tokenizer.kind.empty()) {
    log::warn("the export has no tokenizer. Add one with --bpe and its files, or copy one into the folder.");
  } else if (!as_it_came) {
    const std::string eos = add_tokenizer_json(plan, tokenizer);
    if (tokenizer.files.contains(kDictionaryRole) && tokenizer.kind != "none" && tokenizer.kind != "sentencepiece")
      renumber(plan.files.at(kTokenizerJsonRole), eos, tokenizer);
    const Json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                        {"bos_token", eos},
                        {"eos_token", eos},
                        {"model_max_length", spec.decoder.max_positions},
                        {"model_input_names", {"input_ids", "attention_mask"}},
                        {"clean_up_tokenization_spaces", false}};
    // With no settings, an encoder-decoder's tokenizer takes its class and its special tokens from the model's type.
    if (!spec.encoder || !is_pretrained(tokenizer)) plan.files[kTokenizerConfigRole] = settings.dump(2) + "\n";
  }
  for (const char* name : kHfCompanions) {
    if (tokenizer.files.contains(name)) plan.files[name] = tokenizer.files.at(name);
  }
  if (!is_pretrained(tokenizer) && plan.files.contains(kTokenizerJsonRole)) name_tokenizer_class(plan);
  const std::vector<int32_t> ends = end_ids(tokenizer, spec.decoder.vocabulary);
  for (const char* name : {kHfConfig, kHfGenerationConfig}) {
    if (plan.files.contains(name)) list_end_ids(plan.files[name], ends);
  }
  if (spec.encoder) complete_pair_export(plan, description);
  return plan;
}

}  // namespace weft
