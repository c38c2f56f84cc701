#include "interop/hf_folder.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "families/family.hpp"
#include "families/rotary_config.hpp"
#include "tokenize/json_files.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

std::pair<const Family&, const HfFormat::Type&> find_type(const ConfigKeys& keys) {
  std::vector<std::string> known;
  for (const Family& family : families()) {
    if (!family.hf) continue;
    for (const HfFormat::Type& type : family.hf->types) {
      if (keys.word("model_type", "") == type.model_type) return {family, type};
      known.push_back(type.model_type);
    }
  }
  keys.refuse("model_type", "Weft has only " + join(known, ", "));
}

Vocabulary read_vocabulary(const ConfigKeys& keys, const Vocabulary& usual) {
  const int64_t size = keys.integer("vocab_size", usual.size, 2, limits::kVocabulary);
  int64_t eos = usual.eos_id;
  if (keys.has("eos_token_id")) {
    const Json& ids = keys["eos_token_id"];
    const Json& first = ids.is_array() && !ids.empty() ? ids[0] : ids;
    if (!first.is_number_integer()) keys.refuse("eos_token_id", "must be an id or a list of ids");
    eos = first.get<int64_t>();
  }
  // A model that was made smaller often keeps the usual id, to which transformers does not object.
  return {size, static_cast<int32_t>(eos < 0 || eos >= size ? size - 1 : eos)};
}

}  // namespace

ModelSpec read_hf_config(const std::string& text, const std::string& file) {
  const Json json = parse_object(text, file);
  const ConfigKeys keys(json, file);
  const auto [family, type] = find_type(keys);
  if (keys.has("quantization_config")) keys.refuse("quantization_config", "Weft reads only fp32, fp16 and bf16");
  // Microsoft's folders name the code that transformers has taken in since, and which it runs in their place.
  if (keys.has("auto_map") && type.model_type != "phi3") keys.refuse("auto_map", "Weft cannot run a model's own code");
  keys.only("pruned_heads", Json::object());
  keys.only("is_causal", true);
  keys.only("per_layer_config", Json::object());
  keys.only("transformers_weights", "model.safetensors");
  if (keys.has("configuration_files")) keys.refuse("configuration_files", "Weft reads only config.json");
  for (const Json& entry : keys.has("architectures") ? keys["architectures"] : Json::array()) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    const bool is_decoder = name.ends_with("ForCausalLM") && !family.archs.front().encoder;
    if (is_decoder || name == type.with_head || name == type.without_head) continue;
    keys.refuse("architectures", "Weft has only the head of " + type.with_head);
  }

  ModelSpec spec = family.archs.front();
  spec.decoder.vocabulary = read_vocabulary(keys, family.hf->vocabulary);
  family.hf->read_config(spec, keys);
  complete(spec);
  check_spec(spec);
  return spec;
}

std::string write_hf_config(const ModelSpec& spec, DType dtype, const std::string& original) {
  const std::optional<HfFormat>& format = family_of(spec).hf;
  if (!format) throw InputError("--format hf: transformers has no model like {}. Use --format fairseq.", spec.arch);
  const Vocabulary& vocabulary = spec.decoder.vocabulary;
  limits::check_json(original, "the model's config.json");
  Json json = Json::parse(original, nullptr, false);
  if (!json.is_object()) json = {{"bos_token_id", vocabulary.eos_id}};
  if (!json["eos_token_id"].is_array()) json["eos_token_id"] = vocabulary.eos_id;
  for (const char* key : {"_name_or_path", "transformers_version", "rope_parameters", "auto_map"}) json.erase(key);
  if (!json.contains("model_type")) json["model_type"] = spec.arch;
  auto type =
      std::ranges::find_if(format->types, [&](const auto& each) { return json["model_type"] == each.model_type; });
  if (type == format->types.end()) type = format->types.begin();
  json["model_type"] = type->model_type;
  json["architectures"] = {type->with_head};
  json["vocab_size"] = vocabulary.size;
  json["tie_word_embeddings"] = spec.head.tied;
  json["dtype"] = json["torch_dtype"] =
      dtype == DType::f32 ? "float32" : (dtype == DType::bf16 ? "bfloat16" : "float16");
  json.update(format->write_config(spec));
  // At the top level this key overrides that of the scaling.
  if (const Json scaling = json.value("rope_scaling", Json());
      json.contains(kOriginalPositions) && scaling.contains(kOriginalPositions))
    json[kOriginalPositions] = scaling[kOriginalPositions];
  std::string text = json.dump(2) + "\n";

  // Whatever the keys cannot say shows when they are read back.
  ModelSpec described = read_hf_config(text, "config.json");
  described.decoder.vocabulary = vocabulary;
  described.head.bias = spec.head.bias;  // which the weights say
  described.arch = spec.arch;
  const std::vector<std::string> changes = model_changes(spec, described);
  if (!changes.empty()) {
    throw InputError("transformers has no such {}, and would make it another model: {}. Use --format fairseq.",
                     spec.arch, join(changes, "; "));
  }
  return text;
}

}  // namespace weft
