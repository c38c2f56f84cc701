#include "interop/peft_weights.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "interop/peft_config.hpp"
#include "model/model.hpp"

namespace weft {
namespace {

constexpr const char* kBaseKey = "weft.base_weights";

// B's rows lie as do those of the matrix that it adds to. Neither A nor B is ever transposed.
std::map<std::string, TensorPlace> peft_places(const ModelSpec& spec) {
  const HfFormat& format = family_of(spec).hf.value();
  const Tuning& tuning = spec.tuning;
  std::map<std::string, TensorPlace> places;
  for (const Parameter& weight : parameters_of(without_tuning(spec))) {
    const std::string module = module_of(weight.name);
    if (weight.is_bias() || !tuning.adapts(module)) continue;
    TensorPlace b = spec.encoder ? hf_pair_place(spec, weight, format.body) : hf_place(format, weight, format.body);
    const std::string stored = "base_model.model." + module_of(b.tensor);
    places[tuning.a_of(module)] = {lora_a(stored), {tuning.rank, weight.row_size()}};
    b.tensor = lora_b(stored);
    b.shape = {b.shape[b.transposed ? 1 : 0], tuning.rank};
    b.transposed = false;
    places[lora_b(module)] = std::move(b);
  }
  return places;
}

Path weights_in(const Path& folder) {
  if (is_present(folder / kAdapterWeights)) return folder / kAdapterWeights;
  throw InputError("{} has {}, but no {}. {}", folder.string(), kAdapterConfig, kAdapterWeights,
                   is_present(folder / "adapter_model.bin")
                       ? "Weft reads no pickles: load the adapter in PEFT, and save it again."
                       : "Download the weights too.");
}

// PEFT takes the config, and the rows of the tables, from the base's folder.
void check_runs_as_its_base(const ModelDescription& description) {
  const TokenizerSpec& tokenizer = description.tokenizers.target;
  if (!is_pretrained(tokenizer)) return;
  const ModelSpec base = read_hf_config(tokenizer.files.at(kHfConfig), "the model's config.json");
  const ModelSpec spec = without_tuning(description.model);
  std::vector<std::string> changes = model_changes(base, spec);
  for (const std::string& change : model_changes(base, spec, Compare::but_tunable)) std::erase(changes, change);
  if (!changes.empty()) {
    throw InputError("--format peft cannot say that the run changed its base's config: {}. Merge it with --format hf.",
                     join(changes, "; "));
  }
  // A decoder's run has met none of the tokens beyond the base's table, but an added language is in every sentence.
  const bool has_grown = spec.decoder.vocabulary.size > base.decoder.vocabulary.size;
  if (!new_token_ids(description).empty() || (has_grown && spec.encoder)) {
    throw InputError(
        "--format peft cannot hold the rows of --new-tokens or of an added language. Merge the adapter with --format "
        "hf.");
  }
  if (has_grown) {
    log::warn(
        "the base has no rows for the added tokens from id {} on, so in PEFT they are missing. --format hf has them.",
        base.decoder.vocabulary.size);
  }
}

}  // namespace

PeftWeights::PeftWeights(const Path& folder, const ModelSpec& spec)
    : tensors_(weights_in(folder)), places_(peft_places(spec)) {
  const std::string path = tensors_.path().string();
  constexpr const char* kCure = "Check that adapter_config.json and the base belong to these weights.";
  std::set<std::string> used;
  for (const auto& [name, place] : places_) {
    if (!tensors_.contains(place.tensor)) throw InputError("{} has no {}. {}", path, place.tensor, kCure);
    if (tensors_.shape(place.tensor) != place.shape) {
      throw InputError("{}: {} has the shape {}, but the model needs {}. {}", path, place.tensor,
                       tensors_.shape(place.tensor), place.shape, kCure);
    }
    tensors_.read({place.tensor}, 1, 0, {});  // which checks its type
    used.insert(place.tensor);
  }
  for (const std::string& name : tensors_.names()) {
    if (used.contains(name)) continue;
    throw InputError(
        "{} has a {}, but Weft takes only A and B of the blocks' linear layers that {} names. Merge the adapter with "
        "PEFT's merge_and_unload, and use that model.",
        path, name, kAdapterConfig);
  }
  if (!tensors_.metadata().contains(kBaseKey)) return;
  const std::string& digits = tensors_.metadata().at(kBaseKey);
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, base_weights_, 16).ptr != end)
    throw InputError("{} is damaged: {} is not hexadecimal. Export it again.", path, kBaseKey);
}

ExportPlan plan_peft_export(const ModelDescription& description, const BaseModel& base) {
  if (!description.model.tuning.has_adapter())
    throw InputError("--format peft needs a model that was trained with --lora-rank. Use --format hf.");
  if (base.path.empty())
    throw InputError("--format peft needs a base, but this adapter was trained on random weights. Use --format hf.");
  ModelDescription whole = in_hf_family(description);
  const ModelSpec spec = whole.model;
  whole.model.tuning = {};
  ExportPlan plan = plan_hf_export(whole, DType::f32);
  if (kind_of(base.path) != PathKind::file) check_runs_as_its_base(description);
  if (!is_present(Path(base.path) / kHfConfig)) {
    log::warn("PEFT needs the base as a Hugging Face folder, and {} is none. Give it the base's --format hf export.",
              base.path);
  }
  // With a config.json, transformers would look for the base's weights here. It may be all that lists the end tokens.
  const nlohmann::json config = nlohmann::json::parse(plan.files.extract(kHfConfig).mapped());
  if (!spec.encoder && config.contains("eos_token_id"))
    plan.files.emplace(kHfGenerationConfig, nlohmann::json{{"eos_token_id", config["eos_token_id"]}}.dump(2) + "\n");
  plan.files[kAdapterConfig] = write_peft_config(spec, base.path);
  plan.constants.clear();
  plan.places = [places = peft_places(spec)](const Parameter& parameter) {
    return std::vector{places.at(parameter.name)};
  };
  if (base.weights != 0) plan.metadata[kBaseKey] = fmt::format("{:016x}", base.weights);
  return plan;
}

}  // namespace weft
