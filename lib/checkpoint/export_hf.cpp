#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "checkpoint/export_format.hpp"
#include "checkpoint/hf_config.hpp"
#include "checkpoint/hf_folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "data/dictionary.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kEndOfText = "<|endoftext|>";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";

Json special_token(const std::string& content, int32_t id) {
  return {{"id", id},        {"content", content}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"special", true},    {"normalized", false}};
}

Json byte_level_bpe(const Json& vocabulary, const Json& merges) {
  const Json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", true}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array({special_token(kEndOfText, vocabulary.at(kEndOfText))})},
          {"pre_tokenizer", byte_level},
          {"decoder", byte_level},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}};
}

Json from_gpt2(const TokenizerSpec& tokenizer) {
  Json merges = Json::array();
  std::istringstream lines(tokenizer.files.at(kMergesRole));
  for (std::string line; std::getline(lines, line);) {
    if (!trim(line).empty() && line.find("#version") == std::string::npos) merges.push_back(trim(line));
  }
  return byte_level_bpe(Json::parse(tokenizer.files.at(kEncoderRole)), merges);
}

// A byte that is a visible character of Latin-1 is written as that. The others take the code points from 256 on.
Json from_bytes() {
  Json vocabulary{{kEndOfText, 256}};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    vocabulary[Json::parse(fmt::format(R"("\u{:04x}")", visible ? byte : next++)).get<std::string>()] = byte;
  }
  return byte_level_bpe(vocabulary, Json::array());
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

// Returns the token that ends a text.
std::string add_tokenizer_json(ExportPlan& plan, const TokenizerSpec& tokenizer) {
  const bool renumbered = tokenizer.kind != "none" && tokenizer.files.contains(kDictionaryRole);
  if (renumbered || tokenizer.kind == "sentencepiece") {
    throw InputError(
        "--format hf cannot express the model's tokenizer, which is --bpe {}{}. Use --format fairseq, or add "
        "--no-tokenizer for the weights and the config alone.",
        tokenizer.kind, renumbered ? " with the ids of a fairseq dictionary" : "");
  }
  make_tokenizer(tokenizer);  // which checks its files
  if (tokenizer.kind == "hf") {
    std::string& text = plan.files[kTokenizerJsonRole] = tokenizer.files.at(kTokenizerJsonRole);
    // A model that was trained from scratch has never seen the start token that its tokenizer would add.
    if (!tokenizer.files.contains(kHfConfig) && text.find("TemplateProcessing") != std::string::npos) {
      Json json = Json::parse(text);
      json["post_processor"] = nullptr;
      text = json.dump();
    }
    return tokenizer.files.at(kEosTokenRole);
  }
  const bool words = tokenizer.kind == "none";
  const Json json = words ? from_words(tokenizer) : (tokenizer.kind == "gpt2" ? from_gpt2(tokenizer) : from_bytes());
  plan.files[kTokenizerJsonRole] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  return words ? "</s>" : kEndOfText;
}

}  // namespace

ExportPlan plan_hf_export(const ModelDescription& description, DType dtype) {
  const ModelConfig& config = description.model;
  const TokenizerSpec& tokenizer = description.tokenizers.target;
  ExportPlan plan{.metadata = {{"format", "pt"}}};
  plan.places = [config](const Parameter& parameter) {
    return std::vector{hf_place(config, parameter, hf_body_prefix(config))};
  };
  const auto original = tokenizer.files.find(kHfConfig);
  plan.files[kHfConfig] = write_hf_config(config, dtype, original == tokenizer.files.end() ? "" : original->second);
  if (tokenizer.kind.empty()) {
    log::warn("the export has no tokenizer. Add one with --bpe and its files, or copy one into the folder.");
  } else {
    const std::string eos = add_tokenizer_json(plan, tokenizer);
    const Json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                        {"bos_token", eos},
                        {"eos_token", eos},
                        {"model_max_length", config.max_positions},
                        {"model_input_names", {"input_ids", "attention_mask"}},
                        {"clean_up_tokenization_spaces", false}};
    plan.files[kTokenizerConfig] = settings.dump(2) + "\n";
  }
  for (const char* name : kHfCompanions) {
    if (tokenizer.files.contains(name)) plan.files[name] = tokenizer.files.at(name);
  }
  return plan;
}

}  // namespace weft
