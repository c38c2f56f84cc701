#include "checkpoint/hf_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/header.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

// An object of the file. A key that is null counts as absent, and then has the value that transformers gives it.
class Keys {
 public:
  Keys(const Json& object, std::string file, std::string prefix = "")
      : object_(object), file_(std::move(file)), prefix_(std::move(prefix)) {}

  bool has(const std::string& key) const { return object_.contains(key) && !object_[key].is_null(); }
  const Json& operator[](const std::string& key) const { return object_.at(key); }

  [[noreturn]] void refuse(const std::string& key, const std::string& why) const {
    constexpr size_t kShown = 200;
    throw InputError("{}: {}{} is {}, but {}.", file_, prefix_, key,
                     has(key) ? object_[key].dump(-1, ' ', true).substr(0, kShown) : "absent", why);
  }

  Keys inside(const std::string& key) const {
    if (!object_.at(key).is_object()) refuse(key, "must be an object");
    return {object_[key], file_, key + "."};
  }

  int64_t integer(const std::string& key, int64_t otherwise, int64_t least, int64_t most) const {
    if (has(key) && !object_[key].is_number_integer()) refuse(key, "must be a whole number");
    const int64_t value = has(key) ? object_[key].get<int64_t>() : otherwise;
    if (value < least || value > most) refuse(key, fmt::format("must be from {} to {}", least, most));
    return value;
  }

  double real(const std::string& key, double otherwise, double least, double most) const {
    if (has(key) && !object_[key].is_number()) refuse(key, "must be a number");
    const double value = has(key) ? object_[key].get<double>() : otherwise;
    if (value < least || value > most) refuse(key, fmt::format("must be from {} to {}", least, most));
    return value;
  }

  float rate(const std::string& key, double otherwise) const {
    return static_cast<float>(real(key, otherwise, 0, 0.999));
  }

  bool flag(const std::string& key, bool otherwise) const {
    if (has(key) && !object_[key].is_boolean()) refuse(key, "must be true or false");
    return has(key) ? object_[key].get<bool>() : otherwise;
  }

  std::string word(const std::string& key, const std::string& otherwise) const {
    if (has(key) && !object_[key].is_string()) refuse(key, "must be a string");
    return has(key) ? object_[key].get<std::string>() : otherwise;
  }

  void only(const std::string& key, const Json& value) const {
    if (has(key) && object_[key] != value) refuse(key, "Weft has only " + value.dump());
  }

 private:
  const Json& object_;
  std::string file_;
  std::string prefix_;
};

Names<Activation> hf_activations() {
  return {{{"gelu_new", Activation::gelu_tanh},
           {"gelu_pytorch_tanh", Activation::gelu_tanh},
           {"gelu_fast", Activation::gelu_tanh},
           {"gelu", Activation::gelu},
           {"relu", Activation::relu}}};
}

// The arch's conventions, with sizes that are yet to be read.
ModelConfig start_from(const char* arch, const Keys& keys, int64_t usual_size, int64_t usual_eos) {
  const int64_t size = keys.integer("vocab_size", usual_size, 2, limits::kVocabulary);
  int64_t eos = usual_eos;
  if (keys.has("eos_token_id")) {
    const Json& ids = keys["eos_token_id"];
    const Json& first = ids.is_array() && !ids.empty() ? ids[0] : ids;
    if (!first.is_number_integer()) keys.refuse("eos_token_id", "must be an id or a list of ids");
    eos = first.get<int64_t>();
  }
  // A model that was made smaller often keeps the usual id, to which transformers does not object.
  if (eos < 0 || eos >= size) eos = size - 1;
  return configure_model({.arch = arch}, {.size = size, .eos_id = static_cast<int32_t>(eos)}, 1);
}

ModelConfig read_gpt2(const Keys& keys, const std::string& file) {
  keys.only("scale_attn_weights", true);
  keys.only("scale_attn_by_inverse_layer_idx", false);
  keys.only("add_cross_attention", false);
  const auto either = [&](const char* common, const char* own) { return keys.has(common) ? common : own; };
  ModelConfig config = start_from("gpt2", keys, 50257, 50256);
  config.layers = keys.integer(either("num_hidden_layers", "n_layer"), 12, 1, limits::kLayers);
  config.width = keys.integer(either("hidden_size", "n_embd"), 768, 1, limits::kWidth);
  config.ffn_width = keys.integer("n_inner", 4 * config.width, 1, limits::kInnerWidth);
  const char* heads = either("num_attention_heads", "n_head");
  config.heads = config.kv_heads = keys.integer(heads, 12, ceil_div(config.width, kMaxHeadDim), config.width);
  if (config.width % config.heads != 0) keys.refuse(heads, "must divide n_embd");
  config.head_dim = config.width / config.heads;
  config.max_positions =
      keys.integer(either("max_position_embeddings", "n_positions"), 1024, 1, limits::kSequenceTokens);
  const std::optional<Activation> activation = hf_activations().find(keys.word("activation_function", "gelu_new"));
  if (!activation) keys.refuse("activation_function", "Weft has only " + hf_activations().list());
  config.activation = *activation;
  config.norm_epsilon = keys.real("layer_norm_epsilon", 1e-5, 0, 1);
  config.tied = keys.flag("tie_word_embeddings", true);
  config.dropout = {keys.rate("resid_pdrop", 0.1), keys.rate("attn_pdrop", 0.1)};
  if (keys.rate("embd_pdrop", 0.1) != config.dropout.residual) {
    log::warn("{}: embd_pdrop differs from resid_pdrop. In training, the latter or --dropout stands for both.", file);
  }
  return config;
}

// transformers 4 writes rope_theta and rope_scaling, and transformers 5 has both in rope_parameters. There a
// rope_scaling that is not empty replaces all of rope_parameters, and a top-level original_max_position_embeddings
// overrides the group's.
Rotary read_rotary(const Keys& keys, int64_t max_positions) {
  keys.only("partial_rotary_factor", 1);
  keys.only("rope_interleaved", false);
  Rotary rotary{.theta = keys.real("rope_theta", 10000, 1, 1e15)};
  const char* group = keys.has("rope_scaling") && !keys["rope_scaling"].empty() ? "rope_scaling" : "rope_parameters";
  if (!keys.has(group)) return rotary;
  const Keys rope = keys.inside(group);
  for (const auto& [key, value] : keys[group].items()) {
    if (value.is_object()) rope.refuse(key, "Weft has one rotary setting for all layers");
  }
  rope.only("partial_rotary_factor", 1);
  rotary.theta = rope.real("rope_theta", rotary.theta, 1, 1e15);
  const char* type_key = rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type";
  const std::string type = rope.word(type_key, "default");
  if (type == "default") return rotary;
  if (type != "llama3") rope.refuse(type_key, "Weft has only default and llama3");
  rotary.factor = rope.real("factor", 0, 1, 1e9);
  rotary.low_frequency_factor = rope.real("low_freq_factor", 0, 1e-9, 1e9);
  rotary.high_frequency_factor = rope.real("high_freq_factor", 0, 1e-9, 1e9);
  if (rotary.high_frequency_factor <= rotary.low_frequency_factor) {
    rope.refuse("high_freq_factor", "must be above low_freq_factor");
  }
  const char* original = "original_max_position_embeddings";
  rotary.original_positions =
      (keys.has(original) ? keys : rope).integer(original, max_positions, 1, limits::kSequenceTokens);
  return rotary;
}

ModelConfig read_llama(const Keys& keys, bool mistral) {
  const std::string activation = keys.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") keys.refuse("hidden_act", "Weft has only silu");
  ModelConfig config = start_from("llama", keys, 32000, 2);
  config.layers = keys.integer("num_hidden_layers", 32, 1, limits::kLayers);
  config.width = keys.integer("hidden_size", 4096, 1, limits::kWidth);
  config.ffn_width = keys.integer("intermediate_size", mistral ? 14336 : 11008, 1, limits::kInnerWidth);
  config.heads = keys.integer("num_attention_heads", 32, 1, limits::kWidth);
  config.kv_heads = keys.integer("num_key_value_heads", mistral ? 8 : config.heads, 1, config.heads);
  if (config.heads % config.kv_heads != 0) keys.refuse("num_key_value_heads", "must divide num_attention_heads");
  config.head_dim = keys.integer("head_dim", config.width / config.heads, 2, kMaxHeadDim);
  if (config.head_dim % 2 != 0) keys.refuse("head_dim", "must be even");
  config.max_positions = keys.integer("max_position_embeddings", mistral ? 131072 : 2048, 1, limits::kSequenceTokens);
  config.norm_epsilon = keys.real("rms_norm_eps", 1e-6, 0, 1);
  config.biases = keys.flag("attention_bias", false);
  if (keys.flag("mlp_bias", false) != config.biases) keys.refuse("mlp_bias", "Weft needs it to equal attention_bias");
  config.tied = keys.flag("tie_word_embeddings", false);
  config.rotary = read_rotary(keys, config.max_positions);
  config.dropout.attention = keys.rate("attention_dropout", 0);
  return config;
}

// Only an explicit null turns Mistral's window off.
void read_window(ModelConfig& config, const Json& json, const Keys& keys, bool mistral) {
  if (!keys.has("sliding_window") && (!mistral || json.contains("sliding_window"))) return;
  config.window = keys.integer("sliding_window", 4096, 1, INT32_MAX);
  if (config.window >= config.max_positions) return;
  keys.refuse("sliding_window",
              "Weft's attention has no window. For samples that fit in it, lower max_position_embeddings to match");
}

// As the user wrote it, not as the nearest double to a float.
Json decimal(float value) {
  return Json::parse(fmt::format("{}", value));
}

Json gpt2_keys(const ModelConfig& config) {
  return {{"n_layer", config.layers},
          {"n_embd", config.width},
          {"n_inner", config.ffn_width},
          {"n_head", config.heads},
          {"n_positions", config.max_positions},
          {"activation_function", hf_activations().of(config.activation)},
          {"layer_norm_epsilon", config.norm_epsilon},
          {"resid_pdrop", decimal(config.dropout.residual)},
          {"embd_pdrop", decimal(config.dropout.residual)},
          {"attn_pdrop", decimal(config.dropout.attention)}};
}

// In the spelling of transformers 4, which 5 reads too.
Json llama_keys(const ModelConfig& config) {
  const Rotary& rotary = config.rotary;
  const Json scaling{{"rope_type", "llama3"},
                     {"factor", rotary.factor},
                     {"low_freq_factor", rotary.low_frequency_factor},
                     {"high_freq_factor", rotary.high_frequency_factor},
                     {"original_max_position_embeddings", rotary.original_positions}};
  return {{"num_hidden_layers", config.layers},
          {"hidden_size", config.width},
          {"intermediate_size", config.ffn_width},
          {"num_attention_heads", config.heads},
          {"num_key_value_heads", config.kv_heads},
          {"head_dim", config.head_dim},
          {"max_position_embeddings", config.max_positions},
          {"hidden_act", "silu"},
          {"rms_norm_eps", config.norm_epsilon},
          {"attention_bias", config.biases},
          {"mlp_bias", config.biases},
          {"attention_dropout", decimal(config.dropout.attention)},
          {"rope_theta", rotary.theta},
          {"rope_scaling", rotary.factor > 1 ? scaling : Json()}};
}

}  // namespace

ModelConfig read_hf_config(const std::string& text, const std::string& file) {
  limits::check_json(text, file);
  const Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) throw InputError("{} is not a JSON object. Mend it, or copy it again.", file);
  const Keys keys(json, file);
  const std::string type = keys.word("model_type", "");
  if (type != "gpt2" && type != "llama" && type != "mistral") {
    keys.refuse("model_type", "Weft has only gpt2, llama and mistral");
  }
  if (keys.has("quantization_config")) keys.refuse("quantization_config", "Weft reads only fp32, fp16 and bf16");
  if (keys.has("auto_map")) keys.refuse("auto_map", "Weft cannot run a model's own code");
  keys.only("pruned_heads", Json::object());
  keys.only("is_causal", true);
  keys.only("per_layer_config", Json::object());
  keys.only("transformers_weights", "model.safetensors");
  if (keys.has("configuration_files")) keys.refuse("configuration_files", "Weft reads only config.json");
  for (const Json& entry : keys.has("architectures") ? keys["architectures"] : Json::array()) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    if (name.ends_with("ForCausalLM") || name == "GPT2LMHeadModel") continue;
    if (name == "GPT2Model" || name == "LlamaModel" || name == "MistralModel") continue;
    keys.refuse("architectures", "Weft has only the language model's head");
  }

  ModelConfig config = type == "gpt2" ? read_gpt2(keys, file) : read_llama(keys, type == "mistral");
  config.input_width = config.output_width = config.width;
  read_window(config, json, keys, type == "mistral");
  check_config(config);
  return config;
}

std::string write_hf_config(const ModelConfig& config, DType dtype, const std::string& original) {
  if (config.family == Family::fairseq) {
    throw InputError("--format hf is for the gpt2 and llama archs, and this model is a {}. Use --format fairseq.",
                     config.arch);
  }
  const bool gpt2 = config.family == Family::gpt2;
  limits::check_json(original, "the model's config.json");
  Json json = Json::parse(original, nullptr, false);
  if (!json.is_object()) json = {{"bos_token_id", config.vocabulary.eos_id}};
  if (!json.contains("eos_token_id") || !json["eos_token_id"].is_array()) {
    json["eos_token_id"] = config.vocabulary.eos_id;
  }
  const bool mistral = json["model_type"] == "mistral";
  for (const char* key : {"_name_or_path", "transformers_version", "rope_parameters"}) json.erase(key);
  if (mistral || config.window > 0) json["sliding_window"] = config.window > 0 ? Json(config.window) : Json();
  json["model_type"] = gpt2 ? "gpt2" : (mistral ? "mistral" : "llama");
  json["architectures"] = {gpt2 ? "GPT2LMHeadModel" : (mistral ? "MistralForCausalLM" : "LlamaForCausalLM")};
  json["vocab_size"] = config.vocabulary.size;
  json["tie_word_embeddings"] = config.tied;
  json["dtype"] = json["torch_dtype"] =
      dtype == DType::f32 ? "float32" : (dtype == DType::bf16 ? "bfloat16" : "float16");
  json.update(gpt2 ? gpt2_keys(config) : llama_keys(config));
  std::string text = json.dump(2) + "\n";

  // Whatever the keys cannot say shows when they are read back.
  ModelConfig described = read_hf_config(text, "config.json");
  described.vocabulary = config.vocabulary;
  described.arch = config.arch;
  if (config.gated) described.activation = config.activation;
  const std::vector<std::string> changes = model_changes(config, described);
  if (!changes.empty()) {
    throw InputError("transformers has no such {}, and would make it another model: {}. Use --format fairseq.",
                     config.arch, join(changes, "; "));
  }
  return text;
}

}  // namespace weft
