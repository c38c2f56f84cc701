#include "families/family.hpp"

#include <algorithm>
#include <set>

#include "core/json_values.hpp"
#include "core/text.hpp"

namespace weft {

Family fairseq_family(), gpt2_family(), llama_family();
Family qwen2_family(), qwen3_family(), gemma2_family(), gemma3_family(), olmo2_family(), phi3_family(),
    smollm3_family(), gpt_neox_family();
Family mixtral_family(), qwen3_moe_family(), olmoe_family();
Family bart_family(), mbart_family(), m2m_100_family(), marian_family();

namespace {

// Throws InputError for a flag of positions, windows or experts that would change nothing.
void check_flags_apply(const ModelSpec& spec, const SpecFlags& flags) {
  const auto given = [&](const char* flag) { return flags.contains(flag) && flags.at(flag).has_value(); };
  std::set<std::string> applied;
  for_each_field(spec, [&](const Field& field, const Value&) {
    if (field.help != nullptr) applied.insert(field.flag());
  });
  if (spec.decoder.embedding.positions != Positions::rotary) applied.insert("rope-theta");  // which gets a note
  const std::pair<const char*, const char*> needs[] = {
      {"sliding-window", "a width above 0, and a model with a window, such as --arch mistral"},
      {"experts", "a count above 0, and a mixture of experts, such as --arch mixtral"},
      {"active-experts", "a mixture of experts, such as --arch mixtral"},
      {"balance-loss", "a mixture of experts, such as --arch mixtral"},
      {"balance-over", "a mixture of experts, such as --arch mixtral"},
      {"rope-local-theta", "a Gemma 3 with a window"},
      {"rope-theta", "a Gemma 3 that has a layer without a window"},
      {"rope-scaling", "rotary positions, and in Gemma 3 a layer without a window"},
      {"rope-factor", "--rope-scaling"},
      {"rope-original-positions", "--rope-scaling llama3 or yarn"}};
  for (const auto& [flag, need] : needs) {
    if (given(flag) && !applied.contains(flag)) throw InputError("--{} needs {}. Leave it out.", flag, need);
  }
  if (given("rope-scaling") && applied.contains("rope-factor") && !given("rope-factor"))
    throw InputError("--rope-scaling needs --rope-factor, which says by how much the samples grow.");
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      fairseq_family(),   gpt2_family(),  llama_family(), qwen2_family(),   qwen3_family(),    gemma2_family(),
      gemma3_family(),    olmo2_family(), phi3_family(),  smollm3_family(), gpt_neox_family(), mixtral_family(),
      qwen3_moe_family(), olmoe_family(), bart_family(),  mbart_family(),   m2m_100_family(),  marian_family()};
  return all;
}

const Family& family_of(const ModelSpec& spec) {
  const auto found = std::ranges::find(families(), spec.family, &Family::name);
  if (found != families().end()) return *found;
  throw InputError("its family is {}, which this version does not know", nlohmann::json(spec.family).dump());
}

std::vector<std::string> arch_names() {
  std::vector<std::string> names;
  for (const Family& family : families())
    std::ranges::transform(family.archs, std::back_inserter(names), &ModelSpec::arch);
  return names;
}

const ModelSpec* find_arch(const std::string& name) {
  for (const Family& family : families()) {
    const auto found = std::ranges::find(family.archs, name, &ModelSpec::arch);
    if (found != family.archs.end()) return &*found;
  }
  return nullptr;
}

StackSpec sized(StackSpec stack, int64_t layers, int64_t width, int64_t heads, int64_t mlp_width) {
  BlockSpec block = stack.blocks.front();
  block.attention.heads = heads;
  block.mlp.width = mlp_width;
  stack.width = width;
  stack.blocks.assign(layers, block);
  return stack;
}

ModelSpec configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample,
                          const std::optional<Vocabulary>& source) {
  const ModelSpec* arch = find_arch(options.arch);
  if (arch == nullptr) {
    throw InputError("{}. Choose from {}.",
                     options.arch.empty() ? "--arch is needed" : "--arch " + options.arch + " is not known",
                     join(arch_names(), ", "));
  }
  ModelSpec spec = *arch;
  spec.decoder.vocabulary = vocabulary;
  if (spec.encoder) {
    spec.encoder->vocabulary = source.value_or(vocabulary);
  } else {
    spec.decoder.max_positions = std::max(spec.decoder.max_positions, tokens_per_sample);
  }
  apply_flags(spec, options.flags);
  check_flags_apply(spec, options.flags);
  complete(spec);
  if (const auto check = family_of(spec).check) check(spec);
  check_spec(spec);
  return spec;
}

ModelSpec adopt_model(const ModelSpec& stored, const SpecFlags& flags, int64_t tokens_per_sample,
                      const std::string& name) {
  ModelSpec spec = stored;
  spec.is_adopted = true;
  for (BlockSpec& block : spec.decoder.blocks) {
    Rotary& rotary = block.attention.rotary;
    if (rotary.scaling == RotaryScaling::none || rotary.scaling == RotaryScaling::linear)
      rotary.original_positions = stored.decoder.max_positions;
  }
  if (!spec.encoder && spec.decoder.embedding.positions != Positions::learned)
    spec.decoder.max_positions = std::max(spec.decoder.max_positions, tokens_per_sample);
  apply_flags(spec, flags);
  check_flags_apply(spec, flags);
  if (const std::vector<std::string> changes = model_changes(stored, spec, Compare::but_tunable); !changes.empty())
    throw InputError("{} holds another model: {}. Leave out those flags.", name, join(changes, "; "));
  if (const auto check = family_of(spec).check) check(spec);
  check_spec(spec);
  return spec;
}

ModelSpec spec_from_json(const std::string& text) {
  nlohmann::json json = parse_json(text, "it");
  ModelSpec spec = family_of({json.at("family").get<std::string>()}).archs.front();
  // A file that names no scaling has Llama 3's, if it has a factor.
  if (!json.contains("--rope-scaling") && json.value("rotary factor", 1.0) != 1) json["--rope-scaling"] = "llama3";
  apply_json(spec, json.dump());
  check_spec(spec);
  return spec;
}

}  // namespace weft
