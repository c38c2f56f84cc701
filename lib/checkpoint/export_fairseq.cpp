#include "checkpoint/export_format.hpp"
#include "checkpoint/hf_folder.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

// fairseq drops the final norm of a stack whose version is older, or absent.
constexpr float kStackVersion = 3;

void add_buffers(ExportPlan& plan, const std::string& side, const StackConfig& stack) {
  plan.scalars[side + ".version"] = kStackVersion;
  if (stack.positions == Positions::sinusoidal) plan.scalars[side + ".embed_positions._float_tensor"] = 0;
}

// The two languages' BPE files are told apart only if they differ.
void add_tokenizer(ExportPlan& plan, const TokenizerSpec& tokenizer, const std::string& language,
                   const TokenizerSpec& other) {
  for (const auto& [role, bytes] : tokenizer.files) {
    if (role == kStartIdsRole || role == kEndIdsRole) continue;
    if (role == kEosTokenRole || role == kHfConfig) continue;  // which would pass for transformers' folder
    const auto twin = other.files.find(role);
    const bool apart = role == kDictionaryRole || (twin != other.files.end() && twin->second != bytes);
    const Path name = role;
    plan.files[apart && !language.empty()
                   ? fmt::format("{}.{}{}", name.stem().string(), language, name.extension().string())
                   : role] = bytes;
  }
}

// Why fairseq could not run the model; empty if it can.
std::string objection(const ModelConfig& config) {
  if (config.family != Family::fairseq) return "it has no arch like " + config.arch;
  if (config.vocabulary.pad_id < 0) return "these ids are not those of a fairseq dictionary";
  if (config.kv_heads != config.heads) return "it has no --decoder-kv-heads";
  if (config.encoder && config.input_width != config.width) return "its translation archs have no --decoder-input-dim";
  return "";
}

// The bare archs impose nothing, so their flags can describe every model.
std::string fairseq_flags(const ModelDescription& description) {
  const ModelConfig& config = description.model;
  std::string text;
  const auto value = [&](const std::string& flag, const auto& given) {
    const std::string word = fmt::format("{}", given);
    if (!word.empty() && !limits::is_plain_name(word)) {  // a line break would begin another flag
      throw InputError("the model's --{} is not a plain word. Export the checkpoint that it came from.", flag);
    }
    text += fmt::format("--{}={}\n", flag, word);
  };
  const auto when = [&](bool on, const std::string& flag) { text += on ? fmt::format("--{}\n", flag) : ""; };
  const auto stack = [&](const std::string& side, const StackConfig& sizes) {
    value(side + "-layers", sizes.layers);
    value(side + "-embed-dim", sizes.width);
    value(side + "-ffn-embed-dim", sizes.ffn_width);
    value(side + "-attention-heads", sizes.heads);
    when(sizes.pre_norm, side + "-normalize-before");
    when(sizes.positions == Positions::learned, side + "-learned-pos");
  };
  value("task", config.encoder ? "translation" : "language_modeling");
  value("arch", config.encoder ? "transformer" : "transformer_lm");
  if (config.encoder) {
    value("source-lang", description.source_lang);
    value("target-lang", description.target_lang);
    stack("encoder", *config.encoder);
    value("max-source-positions", config.encoder->max_positions);
    when(config.shared_embeddings, "share-all-embeddings");
  } else {
    for (const auto& [flag, given] : description.options) value(flag, given);
    value("decoder-input-dim", config.input_width);
  }
  stack("decoder", config);
  value("decoder-output-dim", config.output_width);
  value("max-target-positions", config.max_positions);
  value("activation-fn", activation_names().of(config.activation));
  value("dropout", config.dropout.residual);
  value("attention-dropout", config.dropout.attention);
  value("activation-dropout", config.dropout.activation);
  when(config.positions == Positions::none, "no-token-positional-embeddings");
  when(config.pre_norm && !config.final_norm, "no-decoder-final-norm");
  when(config.embedding_norm, "layernorm-embedding");
  when(!config.scale_embedding, "no-scale-embedding");
  when(config.tied, "share-decoder-input-output-embed");
  return text;
}

}  // namespace

ExportPlan plan_fairseq_export(const ModelDescription& description) {
  const ModelConfig& config = description.model;
  ExportPlan plan{.metadata = to_metadata(description)};
  plan.places = [aliases = fairseq_aliases(config)](const Parameter& parameter) {
    std::vector<TensorPlace> places{{parameter.name, parameter.shape}};
    if (parameter.name != kTokenTable) return places;
    for (const std::string& alias : aliases) places.push_back({alias, parameter.shape});
    return places;
  };
  const auto& [target, source] = description.tokenizers;
  add_buffers(plan, "decoder", config);
  add_tokenizer(plan, target, description.target_lang, source);
  if (config.encoder) {
    add_buffers(plan, "encoder", *config.encoder);
    add_tokenizer(plan, source, description.source_lang, target);
  }
  if (const std::string why = objection(config); why.empty()) {
    plan.files["fairseq.flags"] = fairseq_flags(description);
  } else {
    log::warn("Weft will load this export, but fairseq will not: {}", why);
  }
  return plan;
}

}  // namespace weft
