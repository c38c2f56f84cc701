#include "core/limits.hpp"
#include "core/log.hpp"
#include "corpus/parallel_corpus.hpp"
#include "interop/export.hpp"
#include "interop/hf_folder.hpp"
#include "tokenize/language_tokens.hpp"

namespace weft {
namespace {

// fairseq drops the final norm of a stack whose version is older, or absent.
constexpr float kStackVersion = 3;

void add_buffers(ExportPlan& plan, const std::string& side, const StackSpec& stack) {
  plan.constants[side + ".version"] = {{1}, {kStackVersion}};
  if (stack.embedding.positions == Positions::sinusoidal)
    plan.constants[side + ".embed_positions._float_tensor"] = {{1}, {0}};
}

// The two languages' BPE files are told apart only if they differ.
void add_tokenizer(ExportPlan& plan, const TokenizerSpec& tokenizer, const std::string& language,
                   const TokenizerSpec& other) {
  for (const auto& [role, bytes] : tokenizer.files) {
    if (role == kStartIdsRole || role == kEndIdsRole || role == kLanguagesRole) continue;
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
std::string objection(const ModelSpec& spec) {
  if (!family_of(spec).runs_in_fairseq) return "it has no arch like " + spec.arch;
  if (spec.decoder.vocabulary.pad_id < 0) return "these ids are not those of a fairseq dictionary";
  if (const AttentionSpec& attention = spec.decoder.blocks.front().attention; attention.kv_heads != attention.heads)
    return "it has no --decoder-kv-heads";
  if (spec.decoder.blocks.front().attention.query_width() != spec.decoder.width) return "it has no --decoder-head-dim";
  if (spec.decoder.blocks.front().mlp.activation == Activation::silu) return "it has no --activation-fn silu";
  if (spec.encoder && spec.decoder.embedding.width != spec.decoder.width)
    return "its translation archs have no --decoder-input-dim";
  return "";
}

// The bare archs impose nothing, so their flags can describe every model.
std::string fairseq_flags(const ModelDescription& description) {
  const ModelSpec& spec = description.model;
  const StackSpec& decoder = spec.decoder;
  const BlockSpec& block = decoder.blocks.front();
  std::string text;
  const auto value = [&](const std::string& flag, const auto& given) {
    const std::string word = fmt::format("{}", given);
    if (!word.empty() && !limits::is_plain_name(word)) {  // a line break would begin another flag
      throw InputError("the model's --{} is not a plain word. Export the checkpoint that it came from.", flag);
    }
    text += fmt::format("--{}={}\n", flag, word);
  };
  const auto when = [&](bool on, const std::string& flag) { text += on ? fmt::format("--{}\n", flag) : ""; };
  const auto stack = [&](const std::string& side, const StackSpec& sizes) {
    value(side + "-layers", sizes.blocks.size());
    value(side + "-embed-dim", sizes.width);
    value(side + "-ffn-embed-dim", sizes.blocks.front().mlp.width);
    value(side + "-attention-heads", sizes.blocks.front().attention.heads);
    when(sizes.blocks.front().pre_norm, side + "-normalize-before");
    when(sizes.embedding.positions == Positions::learned, side + "-learned-pos");
  };
  const std::optional<LanguageTokens> tokens = language_tokens_of(description.tokenizers.target);
  value("task", !spec.encoder ? "language_modeling" : (tokens ? "translation_multi_simple_epoch" : "translation"));
  value("arch", spec.encoder ? "transformer" : "transformer_lm");
  if (tokens) {
    for (const auto& [flag, given] : tokens->flags()) {
      if (!given.empty() && given != "false") when(true, given == "true" ? flag : fmt::format("{}={}", flag, given));
    }
  } else if (spec.encoder) {
    value("source-lang", description.source_lang);
    value("target-lang", description.target_lang);
  }
  if (spec.encoder) {
    stack("encoder", *spec.encoder);
    value("max-source-positions", spec.encoder->max_positions);
    when(spec.shared_embeddings, "share-all-embeddings");
  } else {
    for (const auto& [flag, given] : description.options) {
      if (!flag.ends_with("isolate-documents")) value(flag, given);  // which fairseq does not know
    }
    value("decoder-input-dim", spec.decoder.embedding.width);
  }
  stack("decoder", spec.decoder);
  value("decoder-output-dim", spec.head.width);
  value("max-target-positions", decoder.max_positions);
  value("activation-fn", activation_names().of(block.mlp.activation));
  value("dropout", decoder.dropout);
  value("attention-dropout", block.attention.dropout);
  value("activation-dropout", block.mlp.dropout);
  when(decoder.embedding.positions == Positions::none, "no-token-positional-embeddings");
  when(block.pre_norm && !decoder.final_norm, "no-decoder-final-norm");
  when(decoder.embedding.norm, "layernorm-embedding");
  when(!decoder.embedding.scaled, "no-scale-embedding");
  when(spec.head.tied, "share-decoder-input-output-embed");
  return text;
}

}  // namespace

ExportPlan plan_fairseq_export(const ModelDescription& description) {
  const ModelSpec& spec = description.model;
  ExportPlan plan{.metadata = to_metadata(description)};
  plan.places = [aliases = fairseq_aliases(spec)](const Parameter& parameter) {
    std::vector<TensorPlace> places{{parameter.name, parameter.shape}};
    if (parameter.name != kTokenTable) return places;
    for (const std::string& alias : aliases) places.push_back({alias, parameter.shape});
    return places;
  };
  const auto& [target, source] = description.tokenizers;
  add_buffers(plan, "decoder", spec.decoder);
  if (spec.encoder) add_buffers(plan, "encoder", *spec.encoder);
  const std::optional<LanguageTokens> tokens = language_tokens_of(target);
  const Languages only{description.source_lang, description.target_lang};
  for (const Languages& pair : tokens ? parse_pairs(tokens->lang_pairs) : std::vector{only}) {
    add_tokenizer(plan, target, pair.target, source);
    if (spec.encoder) add_tokenizer(plan, source, pair.source, target);
  }
  if (const std::string why = objection(spec); why.empty()) {
    plan.files["fairseq.flags"] = fairseq_flags(description);
  } else {
    log::warn("Weft will load this export, but fairseq will not: {}", why);
  }
  return plan;
}

}  // namespace weft
