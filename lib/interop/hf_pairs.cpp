#include "interop/hf_pairs.hpp"

#include <algorithm>
#include <cmath>

#include "core/limits.hpp"
#include "core/log.hpp"
#include "model/layers/position_table.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/language_tokens.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kLogitsBias = "final_logits_bias";

const HfFormat& format_of(const ModelSpec& spec) {
  return family_of(spec).hf.value();
}

// No object unless the model is an encoder-decoder that came with one.
Json pair_config(const ModelSpec& spec, const TokenizerSpec& tokenizer) {
  if (!spec.encoder || !family_of(spec).hf || !is_pretrained(tokenizer)) return {};
  limits::check_json(tokenizer.files.at(kHfConfig), "the model's config.json");
  return Json::parse(tokenizer.files.at(kHfConfig), nullptr, false);
}

// As transformers stores it, with the first position in row 0.
std::vector<float> stored_sinusoids(const StackSpec& stack, int64_t rows) {
  const int64_t first = stack.embedding.first_position;
  std::vector<float> table = sinusoid_table(first + rows, stack.width, stack.embedding.positions);
  table.erase(table.begin(), table.begin() + first * stack.width);
  return table;
}

void check_sinusoids(const StackSpec& stack, const TensorFiles& tensors, const std::string& name) {
  constexpr float kRounding = 0.005F;  // of bf16
  if (!tensors.contains(name)) {
    if (stack.embedding.positions == Positions::marian) return;
    throw InputError("{} has no {}, but fairseq_sinusoids is on in config.json. Export the checkpoint again.",
                     tensors.path().string(), name);
  }
  const std::vector<int64_t>& shape = tensors.shape(name);
  tensors.read({name}, 1, 0, {});  // only the size of a type that can be read has been checked
  if (shape == std::vector{stack.max_positions, stack.width}) {
    std::vector<float> stored(shape[0] * shape[1]);
    tensors.read({name, shape}, shape[1], 0, stored);
    const auto near = [](float a, float b) { return std::abs(a - b) < kRounding; };
    if (std::ranges::equal(stored, stored_sinusoids(stack, shape[0]), near)) return;
  }
  throw InputError("{}: {} is not the table of sinusoids that config.json describes, and Weft computes only that.",
                   tensors.path().string(), name);
}

// transformers must close a sentence as Weft did in training.
void add_end_token(std::string& tokenizer_json, int32_t eos_id) {
  const std::string eos_token = list_hf_tokenizer(tokenizer_json, "the model's tokenizer.json").symbols[eos_id];
  if (eos_token.empty())
    throw InputError("the model's tokenizer.json lacks its end token, id {}. Add --no-tokenizer.", eos_id);
  Json json = Json::parse(tokenizer_json);
  const auto text = [](const char* id) { return Json{{"Sequence", {{"id", id}, {"type_id", 0}}}}; };
  const Json end{{"SpecialToken", {{"id", eos_token}, {"type_id", 0}}}};
  const Json listed{{"id", eos_token}, {"ids", Json::array({eos_id})}, {"tokens", Json::array({eos_token})}};
  json["post_processor"] = {{"type", "TemplateProcessing"},
                            {"single", Json::array({text("A"), end})},
                            {"pair", Json::array({text("A"), text("B"), end})},
                            {"special_tokens", {{eos_token, listed}}}};
  tokenizer_json = json.dump();
}

void complete_tokenizer(ExportPlan& plan, const ModelDescription& description) {
  const auto& [target, source] = description.tokenizers;
  if (target.kind.empty() || target.files.contains(kFrameRole) || !plan.files.contains(kTokenizerJsonRole)) return;
  if (!same_ids(source, target)) {
    throw InputError(
        "--format hf has one tokenizer, but the model has one for each language. Add --no-tokenizer for the weights "
        "and the config alone, or train on data that was prepared with --joined-dictionary.");
  }
  const Vocabulary& vocabulary = description.model.decoder.vocabulary;
  add_end_token(plan.files.at(kTokenizerJsonRole), vocabulary.eos_id);
  if (!target.files.contains(kDictionaryRole) || !plan.files.contains(kTokenizerConfigRole)) return;
  Json settings = parse_object(plan.files.at(kTokenizerConfigRole), "the model's tokenizer_config.json");
  settings["pad_token"] = "<pad>";
  plan.files[kTokenizerConfigRole] = settings.dump(2) + "\n";
}

}  // namespace

std::vector<std::string> hf_pair_aliases(const ModelSpec& spec, const std::string& body_prefix) {
  std::vector<std::string> names{body_prefix + kTokenTable};
  if (spec.shared_embeddings)
    names = {body_prefix + "shared.weight", names[0], body_prefix + "encoder.embed_tokens.weight"};
  if (spec.head.tied) names.emplace_back(kHfOutputTable);
  return names;
}

TensorPlace hf_pair_place(const ModelSpec& spec, const Parameter& parameter, const std::string& body_prefix,
                          const TensorFiles* tensors) {
  if (parameter.name == "decoder.output_projection.weight") return {kHfOutputTable, parameter.shape};
  if (parameter.name == "decoder.output_projection.bias") return {kLogitsBias, {1, parameter.shape[0]}};
  if (parameter.name != kTokenTable) return {body_prefix + parameter.name, parameter.shape};
  const std::vector<std::string> names = hf_pair_aliases(spec, body_prefix);
  const auto stored = std::ranges::find_if(
      names, [&](const std::string& name) { return tensors != nullptr && tensors->contains(name); });
  return {stored == names.end() ? names.front() : *stored, parameter.shape};
}

void read_logits_bias(ModelSpec& spec, const TensorFiles& tensors) {
  if (!format_of(spec).has_logits_bias || !tensors.contains(kLogitsBias)) return;
  spec.head.bias = true;
  const std::vector<int64_t>& shape = tensors.shape(kLogitsBias);
  if (shape.size() != 2 || shape[0] != 1 || shape[1] > spec.decoder.vocabulary.size)
    return;  // the check of all shapes names it
  std::vector<float> values(shape[1]);
  tensors.read({kLogitsBias, shape}, 1, 0, values);
  spec.head.bias = std::ranges::any_of(values, [](float value) { return value != 0; });
}

std::vector<std::string> spare_pair_tensors(const ModelSpec& spec, const TensorFiles& tensors,
                                            const std::string& body_prefix) {
  std::vector<std::string> names;
  if (format_of(spec).has_logits_bias) names.emplace_back(kLogitsBias);
  if (!spec.head.tied) names.push_back(body_prefix + "shared.weight");  // which no layer then reads
  for (const StackSpec* stack : {&spec.encoder.value(), &spec.decoder}) {
    const std::string module = body_prefix + (stack == &spec.decoder ? "decoder" : "encoder") + ".embed_positions";
    if (format_of(spec).loads_sinusoids) check_sinusoids(*stack, tensors, names.emplace_back(module + ".weight"));
    names.push_back(module + ".weights");  // M2M100's sinusoids, which transformers computes anew
  }
  return names;
}

void check_trainable(const ModelSpec& spec, const TokenizerSpec& tokenizer) {
  const Json config = pair_config(spec, tokenizer);
  if (!config.is_object()) return;
  const ConfigKeys keys(config, "the model's config.json");
  for (const char* key : {"encoder_layerdrop", "decoder_layerdrop"}) {
    if (keys.real(key, format_of(spec).layerdrop, 0, 1) > 0)
      keys.refuse(key, "Weft drops no layers in training. Give --encoder-layerdrop 0 --decoder-layerdrop 0");
  }
}

void turn_off_layerdrop(ModelDescription& description, const std::string& side) {
  Json config = pair_config(description.model, description.tokenizers.target);
  if (!config.is_object()) return;
  config[side + "_layerdrop"] = 0.0;
  description.tokenizers.target.files[kHfConfig] = config.dump(2) + "\n";
}

std::optional<int32_t> decoder_start(const ModelSpec& spec) {
  if (spec.start_id >= 0) return spec.start_id;
  const Family& family = family_of(spec);
  if (family.starts_with_last_token || family.runs_in_fairseq) return std::nullopt;
  return spec.decoder.vocabulary.eos_id;
}

ModelDescription in_hf_family(ModelDescription description) {
  ModelSpec& spec = description.model;
  if (!spec.encoder || family_of(spec).hf) return description;
  const auto kind_of = [](const StackSpec& stack) {
    return std::pair(stack.blocks.front().pre_norm, stack.embedding.positions == Positions::learned);
  };
  for (const Family& family : families()) {
    const ModelSpec& arch = family.archs.front();
    if (family.hf && arch.encoder && kind_of(arch.decoder) == kind_of(spec.decoder)) spec.family = family.name;
  }
  return description;
}

Json fresh_pair_config(const ModelDescription& description) {
  const ModelSpec& spec = description.model;
  Json config{{"bos_token_id", nullptr},
              {"decoder_start_token_id", spec.decoder.vocabulary.eos_id},
              {"encoder_layerdrop", 0.0},
              {"decoder_layerdrop", 0.0}};
  if (format_of(spec).has_logits_bias) config["forced_eos_token_id"] = spec.decoder.vocabulary.eos_id;
  const TokenizerSpec& target = description.tokenizers.target;
  if (target.kind.empty() || !has_language_token(target) || description.target_lang.empty()) return config;
  const SentenceFrame frame(target, *make_tokenizer(target), description.target_lang, "--target-lang");
  if (!frame.before.empty()) {
    config["forced_bos_token_id"] = frame.language_id.value();
  } else if (family_of(spec).starts_with_last_token) {
    config["decoder_start_token_id"] = frame.language_id.value();
  }
  return config;
}

void complete_pair_export(ExportPlan& plan, const ModelDescription& description) {
  const ModelSpec& spec = description.model;
  const HfFormat& format = format_of(spec);
  if (has_opening_tokens(description.tokenizers.target)) {
    throw InputError(
        "--format hf has no tokenizer that would put this model's language tokens before its sentences. Use --format "
        "fairseq, or add --no-tokenizer for the weights and the config alone.");
  }
  plan.places = [spec, &format](const Parameter& parameter) {
    std::vector places{hf_pair_place(spec, parameter, format.body)};
    // Unless its config can do without one, transformers misses a shared table that no layer reads.
    if (parameter.name == kTokenTable && !spec.head.tied && !format.loads_sinusoids)
      places.push_back({format.body + "shared.weight", parameter.shape});
    return places;
  };
  if (format.loads_sinusoids && spec.decoder.embedding.positions == Positions::sinusoidal) {
    const int64_t rows = std::max(spec.decoder.max_positions, spec.encoder.value().max_positions);
    for (const char* side : {"encoder", "decoder"}) {
      plan.constants[fmt::format("{}{}.embed_positions.weight", format.body, side)] = {
          {rows, spec.decoder.width}, stored_sinusoids(spec.decoder, rows)};
    }
    log::warn(
        "the export is a Marian model with fairseq's positions among its weights. transformers loads them, but its "
        "save_pretrained leaves them out. To train further there, start from --arch marian.");
  }
  if (!is_pretrained(description.tokenizers.target)) {
    const Json config = Json::parse(plan.files.at(kHfConfig));
    Json search{
        {"num_beams", 5}, {"early_stopping", true}, {"max_length", std::min<int64_t>(202, spec.decoder.max_positions)}};
    for (const char* key : {"decoder_start_token_id", "eos_token_id", "pad_token_id"}) search[key] = config.at(key);
    if (config.contains("forced_bos_token_id")) search["forced_bos_token_id"] = config["forced_bos_token_id"];
    search["forced_eos_token_id"] = config.at("eos_token_id");
    if (!config.at("pad_token_id").is_null()) search["suppress_tokens"] = Json::array({config.at("pad_token_id")});
    plan.files[kHfGenerationConfig] = search.dump(2) + "\n";
  }
  complete_tokenizer(plan, description);
}

}  // namespace weft
