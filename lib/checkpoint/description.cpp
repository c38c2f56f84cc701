#include "checkpoint/description.hpp"

#include <algorithm>
#include <boost/algorithm/hex.hpp>

#include "checkpoint/json_values.hpp"
#include "core/text.hpp"
#include "data/parallel_corpus.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMetadataVersion = 1;

// In hexadecimal, since some files are not text.
Json to_json(const TokenizerSpec& tokenizer) {
  Json files = Json::object();
  for (const auto& [role, bytes] : tokenizer.files) files[role] = boost::algorithm::hex(bytes);
  return {{"kind", tokenizer.kind}, {"files", files}};
}

TokenizerSpec tokenizer_from(const Json& json) {
  TokenizerSpec tokenizer{json.at("kind").get<std::string>()};
  for (const auto& [role, digits] : json.at("files").items()) {
    tokenizer.files[role] = boost::algorithm::unhex(digits.get<std::string>());
  }
  return tokenizer;
}

float rate_from(const Json& json) {
  const auto rate = json.get<float>();
  if (rate < 0 || rate >= 1) throw InputError("{} is not a rate of dropout", json.dump());
  return rate;
}

OptionValues sample_options(const OptionValues& all) {
  OptionValues kept;
  for (const char* name : {"tokens-per-sample", "sample-break-mode"}) {
    if (all.contains(name)) kept[name] = all.at(name);
  }
  return kept;
}

ModelDescription parse_metadata(const Safetensors::Metadata& metadata) {
  const auto text = [&](const char* key) -> const std::string& {
    if (!metadata.contains(key)) throw InputError("{} is missing", key);
    return metadata.at(key);
  };
  if (text("weft.version") != std::to_string(kMetadataVersion)) {
    throw InputError("it has version {}, and this Weft reads version {}", text("weft.version"), kMetadataVersion);
  }
  const auto json = [&](const char* key) { return parse_json(text(key), key); };
  const Json training = json("weft.training");
  ModelDescription description{
      .model = model_from_json(text("weft.model")),
      .tokenizers = {tokenizer_from(json("weft.tokenizer")), tokenizer_from(json("weft.source_tokenizer"))},
      .source_lang = training.at("source_lang").get<std::string>(),
      .target_lang = training.at("target_lang").get<std::string>(),
      .options = sample_options(training.at("options").get<OptionValues>()),
      .updates = integer_of<int64_t>(training.at("updates"), "updates")};
  check_language(description.source_lang, "its source_lang");
  check_language(description.target_lang, "its target_lang");
  description.model.arch = training.at("arch").get<std::string>();
  description.model.dropout = {rate_from(training.at("dropout")), rate_from(training.at("attention_dropout")),
                               rate_from(training.at("activation_dropout"))};
  return description;
}

void override_stack(StackConfig& stack, const EncoderOptions& flags) {
  stack.layers = flags.layers.value_or(stack.layers);
  stack.width = flags.width.value_or(stack.width);
  stack.ffn_width = flags.ffn_width.value_or(stack.ffn_width);
  stack.heads = flags.heads.value_or(stack.heads);
  stack.max_positions = flags.max_positions.value_or(stack.max_positions);
  stack.pre_norm |= flags.normalize_before;
  if (flags.learned_positions) stack.positions = Positions::learned;
}

}  // namespace

// A header records the dropout flags that were given. The others had the arch's values.
ModelDescription describe(const CheckpointHeader& header, const Tokenizers& tokenizers) {
  ModelDescription description{
      header.model,           tokenizers, header.source_lang, header.target_lang, sample_options(header.options),
      header.progress.updates};
  DropoutRates& rates = description.model.dropout;
  if (std::ranges::count(arch_names(), header.model.arch) > 0) {
    rates = configure_model({.arch = header.model.arch}, header.model.vocabulary, 1).dropout;
  }
  const auto restore = [&](const char* flag, float& rate) {
    const auto given = header.options.find(flag);
    if (given != header.options.end() && !given->second.empty()) rate = std::strtof(given->second.c_str(), nullptr);
  };
  restore("dropout", rates.residual);
  restore("attention-dropout", rates.attention);
  restore("activation-dropout", rates.activation);
  return description;
}

Tokenizers attach_tokenizers(const Tokenizers& stored, const ModelConfig& model, const TokenizerOptions& options) {
  return {attach_tokenizer(stored.target, model.vocabulary, options),
          model.encoder ? attach_tokenizer(stored.source, model.encoder->vocabulary, options) : TokenizerSpec{}};
}

Safetensors::Metadata to_metadata(const ModelDescription& description) {
  const DropoutRates& rates = description.model.dropout;
  const Json training{{"arch", description.model.arch},         {"source_lang", description.source_lang},
                      {"target_lang", description.target_lang}, {"options", description.options},
                      {"updates", description.updates},         {"dropout", rates.residual},
                      {"attention_dropout", rates.attention},   {"activation_dropout", rates.activation}};
  return {{"format", "pt"},
          {"weft.version", std::to_string(kMetadataVersion)},
          {"weft.model", model_to_json(description.model)},
          {"weft.training", training.dump()},
          {"weft.tokenizer", to_json(description.tokenizers.target).dump()},
          {"weft.source_tokenizer", to_json(description.tokenizers.source).dump()}};
}

std::optional<ModelDescription> from_metadata(const Safetensors::Metadata& metadata, const Path& file) {
  if (!metadata.contains("weft.version")) return std::nullopt;
  const auto unusable = [&](const char* why) {
    return InputError("{} describes its model in a way that Weft cannot use: {}", file.string(), why);
  };
  ModelDescription description;
  try {
    description = parse_metadata(metadata);
  } catch (const boost::algorithm::hex_decode_error&) {
    throw unusable("a tokenizer's file is not hexadecimal");
  } catch (const Json::exception& error) {
    throw unusable(error.what());
  } catch (const InputError& error) {
    throw unusable(error.what());
  }
  check_stored_tokenizer(description.tokenizers.target, file);
  check_stored_tokenizer(description.tokenizers.source, file);
  return description;
}

ModelConfig adopt_model(const ModelConfig& stored, const ModelOptions& flags, int64_t tokens_per_sample,
                        const Path& file) {
  ModelConfig config = stored;
  if (!config.encoder && config.positions != Positions::learned) {
    config.max_positions = std::max(config.max_positions, tokens_per_sample);
  }
  override_stack(config, {flags.layers, flags.width, flags.ffn_width, flags.heads, flags.max_positions,
                          flags.normalize_before, flags.learned_positions});
  if (config.encoder) override_stack(*config.encoder, flags.encoder);
  config.kv_heads = flags.kv_heads.value_or(config.kv_heads);
  config.input_width = flags.input_width.value_or(config.input_width);
  config.output_width = flags.output_width.value_or(config.output_width);
  config.activation = flags.activation.value_or(config.activation);
  config.rotary.theta = flags.rope_theta.value_or(config.rotary.theta);
  if (flags.no_positions) config.positions = Positions::none;
  config.final_norm &= !flags.no_final_norm;
  config.embedding_norm |= flags.embedding_norm;
  config.scale_embedding &= !flags.no_scale_embedding;
  config.tied |= flags.tied;
  config.shared_embeddings |= flags.share_all_embeddings;
  config.dropout = {static_cast<float>(flags.dropout.value_or(config.dropout.residual)),
                    static_cast<float>(flags.attention_dropout.value_or(config.dropout.attention)),
                    static_cast<float>(flags.activation_dropout.value_or(config.dropout.activation))};

  const std::vector<std::string> changes = model_changes(stored, config);
  if (!changes.empty()) {
    throw InputError("{} holds another model: {}. Leave out those flags.", file.string(), join(changes, "; "));
  }
  check_config(config);
  return config;
}

}  // namespace weft
