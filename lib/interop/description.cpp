#include "interop/description.hpp"

#include <boost/algorithm/hex.hpp>

#include "core/json_values.hpp"
#include "corpus/parallel_corpus.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "families/family.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

// In hexadecimal, since some files are not text.
Json json_of(const TokenizerSpec& tokenizer) {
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

OptionValues sample_options(const OptionValues& all) {
  OptionValues kept;
  for (const char* name : {"tokens-per-sample", "sample-break-mode"}) {
    if (all.contains(name)) kept[name] = all.at(name);
  }
  for (const char* name : {"isolate-documents", "no-isolate-documents"}) {
    if (all.contains(name) && all.at(name) == "true") kept[name] = "true";
  }
  return kept;
}

ModelDescription parse_metadata(const Safetensors::Metadata& metadata) {
  const auto text = [&](const char* key) -> const std::string& {
    if (!metadata.contains(key)) throw InputError("{} is missing", key);
    return metadata.at(key);
  };
  const std::string& version = text("weft.version");
  if (version.size() != 1 || version < "1" || version > "5")
    throw InputError("it has version {}, and this Weft reads versions 1 to 5", version);
  const auto json = [&](const char* key) { return parse_json(text(key), key); };
  const Json training = json("weft.training");
  ModelDescription description{
      .model = spec_from_json(text("weft.model")),
      .tokenizers = {tokenizer_from(json("weft.tokenizer")), tokenizer_from(json("weft.source_tokenizer"))},
      .source_lang = training.at("source_lang").get<std::string>(),
      .target_lang = training.at("target_lang").get<std::string>(),
      .options = sample_options(training.at("options").get<OptionValues>()),
      .updates = integer_of<int64_t>(training.at("updates"), "updates")};
  check_language(description.source_lang, "its source_lang");
  check_language(description.target_lang, "its target_lang");
  description.model.arch = training.at("arch").get<std::string>();
  apply_flags(description.model, {{"dropout", training.at("dropout").get<double>()},
                                  {"attention-dropout", training.at("attention_dropout").get<double>()},
                                  {"activation-dropout", training.at("activation_dropout").get<double>()}});
  apply_json(description.model, text("weft.model"));  // which may have the rates too, layer by layer
  return description;
}

}  // namespace

ModelDescription describe(const CheckpointHeader& header, const Tokenizers& tokenizers) {
  return {header.model,           tokenizers, header.source_lang, header.target_lang, sample_options(header.options),
          header.progress.updates};
}

Tokenizers attach_tokenizers(const Tokenizers& stored, const ModelSpec& model, const TokenizerOptions& options) {
  return {attach_tokenizer(stored.target, model.decoder.vocabulary, options),
          model.encoder ? attach_tokenizer(stored.source, model.encoder->vocabulary, options) : TokenizerSpec{}};
}

Safetensors::Metadata to_metadata(const ModelDescription& description) {
  const StackSpec& decoder = description.model.decoder;
  const BlockSpec& block = decoder.blocks.front();
  const Json training{{"arch", description.model.arch},
                      {"source_lang", description.source_lang},
                      {"target_lang", description.target_lang},
                      {"options", description.options},
                      {"updates", description.updates},
                      {"dropout", decoder.dropout},
                      {"attention_dropout", block.attention.dropout},
                      {"activation_dropout", block.mlp.dropout}};
  return {{"format", "pt"},
          {"weft.version", std::to_string(format_version(description.model, description.tokenizers))},
          {"weft.model", to_json(description.model)},
          {"weft.training", training.dump()},
          {"weft.tokenizer", json_of(description.tokenizers.target).dump()},
          {"weft.source_tokenizer", json_of(description.tokenizers.source).dump()}};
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

}  // namespace weft
