#include "checkpoint/hf_folder.hpp"

#include <algorithm>

#include "checkpoint/hf_config.hpp"
#include "checkpoint/json_values.hpp"
#include "core/log.hpp"
#include "data/gpt2_tokenizer.hpp"
#include "data/hf_tokenizer.hpp"
#include "data/lookup.hpp"

namespace weft {
namespace {

constexpr int64_t kUsualSampleLength = 1024;

TokenizerSpec tokenizer_in(const Path& folder, const ModelConfig& model) {
  if (is_present(folder / kTokenizerJsonRole)) return read_hf_tokenizer(folder / kTokenizerJsonRole);
  if (model.family != Family::gpt2 || !is_present(folder / "vocab.json")) return {};
  return {
      "gpt2",
      {{kEncoderRole, read_text_file(folder / "vocab.json")}, {kMergesRole, read_text_file(folder / "merges.txt")}}};
}

// Documents end as `weft prep` ends them with this tokenizer.
void add_tokenizer(ModelDescription& description, const Path& folder) {
  TokenizerSpec tokenizer = tokenizer_in(folder, description.model);
  if (tokenizer.kind.empty()) return;
  const Vocabulary own = make_tokenizer(tokenizer)->vocabulary();
  Vocabulary& vocabulary = description.model.vocabulary;
  if (own.size > vocabulary.size) throw InputError("it has {} ids, but vocab_size is {}.", own.size, vocabulary.size);
  vocabulary.eos_id = own.eos_id;
  description.tokenizers.target = std::move(tokenizer);
}

// The special tokens with which a post-processor's template begins.
void add_leading_ids(const nlohmann::json& processor, std::vector<int32_t>& ids) {
  if (!processor.contains("single")) return;
  for (const nlohmann::json& piece : processor["single"]) {
    if (!piece.contains("SpecialToken")) return;
    const auto name = piece["SpecialToken"].at("id").get<std::string>();
    for (const nlohmann::json& id : processor.at("special_tokens").at(name).at("ids")) {
      ids.push_back(id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX ? id.get<int32_t>() : -1);
    }
  }
}

}  // namespace

ModelDescription describe_hf_folder(const Path& folder) {
  const std::string config = read_text_file(folder / kHfConfig);
  ModelDescription description{.model = read_hf_config(config, (folder / kHfConfig).string())};
  description.options["tokens-per-sample"] =
      std::to_string(std::min(kUsualSampleLength, description.model.max_positions));
  try {
    add_tokenizer(description, folder);
  } catch (const InputError& error) {
    log::warn("the tokenizer of {} is left out, so the model takes only ids: {}", folder.string(), error.what());
  }
  TokenizerSpec& tokenizer = description.tokenizers.target;
  tokenizer.files[kHfConfig] = config;
  for (const char* name : kHfCompanions) {
    if (is_present(folder / name)) tokenizer.files[name] = read_file(folder / name);
  }
  return description;
}

Path hf_weights_in(const Path& folder) {
  for (const char* name : {kWeightsFile, "model.safetensors.index.json"}) {
    if (is_present(folder / name)) return folder / name;
  }
  const bool pickled = is_present(folder / "pytorch_model.bin") || is_present(folder / "pytorch_model.bin.index.json");
  throw InputError("{} has neither {} nor model.safetensors.index.json. {}", folder.string(), kWeightsFile,
                   pickled ? "Weft reads no pickles: load the model in transformers, and save it again."
                           : "Download the weights too.");
}

std::vector<int32_t> prompt_start(const ModelConfig& model, const TokenizerSpec& tokenizer) {
  if (model.family == Family::fairseq) return {model.vocabulary.eos_id};
  if (!tokenizer.files.contains(kHfConfig) || !tokenizer.files.contains(kTokenizerJsonRole)) return {};
  std::vector<int32_t> ids;
  try {
    nlohmann::json processor =
        parse_json(tokenizer.files.at(kTokenizerJsonRole), "the model's tokenizer.json")["post_processor"];
    add_leading_ids(processor, ids);
    for (const nlohmann::json& step : processor["processors"]) add_leading_ids(step, ids);
  } catch (const nlohmann::json::exception&) {
    ids = {-1};
  }
  if (std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < model.vocabulary.size; })) return ids;
  throw InputError("the post_processor of the model's tokenizer.json is malformed. Copy that file again.");
}

std::vector<int32_t> other_end_ids(const ModelConfig& model, const TokenizerSpec& tokenizer) {
  std::vector<int32_t> ids;
  for (const char* name : {kHfConfig, kHfGenerationConfig}) {
    if (!tokenizer.files.contains(name)) continue;
    limits::check_json(tokenizer.files.at(name), fmt::format("the model's {}", name));
    const nlohmann::json config = nlohmann::json::parse(tokenizer.files.at(name), nullptr, false);
    if (!config.contains("eos_token_id")) continue;
    for (const nlohmann::json& id : config["eos_token_id"]) {  // a lone number is a list of one
      if (id.is_number_unsigned() && std::cmp_less(id.get<uint64_t>(), model.vocabulary.size)) {
        ids.push_back(id.get<int32_t>());
      }
    }
  }
  return ids;
}

}  // namespace weft
