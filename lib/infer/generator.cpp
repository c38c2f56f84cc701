#include "infer/generator.hpp"

#include <algorithm>

#include "core/hash.hpp"

namespace weft {

std::string text_after(const std::vector<int32_t>& prompt, std::span<const int32_t> added, const Tokenizer& tokenizer) {
  std::vector<int32_t> all = prompt;
  all.insert(all.end(), added.begin(), added.end());
  return tokenizer.decode(all).substr(tokenizer.decode(prompt).size());
}

ModelUse Generator::model_use(const ModelSpec& spec) {
  return {.mode = Mode::decode, .limits = {spec.decoder.max_positions, 1, spec.decoder.max_positions}};
}

Generator::Generator(ShardedModel& model, const Mesh& mesh, Device& device, Arena& arena, const BeamOptions& options)
    : model_(model),
      mesh_(mesh),
      device_(device),
      options_(options),
      logits_(arena.take(Use::scratch, DType::f32, 1, model.model.spec().decoder.vocabulary.size)),
      host_logits_(arena.take(Use::scratch, DType::f32, 1, logits_.size(), Memory::pinned)) {}

int32_t Generator::choose(ConstTensor logits, const Prompt& prompt, int64_t step) {
  device_.copy(logits_, logits);
  device_.download(host_logits_.data, logits_);
  device_.synchronize();
  model_.model.recycle_batches();
  const std::span values(host_logits_.as<float>(), host_logits_.size());
  const Vocabulary& vocabulary = model_.model.spec().decoder.vocabulary;
  constexpr float never = -std::numeric_limits<float>::infinity();
  if (vocabulary.pad_id >= 0) values[vocabulary.pad_id] = never;
  if (step < options_.min_len) {
    values[vocabulary.eos_id] = never;
    for (const int32_t id : prompt.ends) values[id] = never;
  }
  return choose_token(values, options_.sampling, keyed_random(keyed_random(options_.seed, prompt.number), step));
}

std::vector<int32_t> Generator::continue_prompt(const std::optional<Prompt>& prompt) {
  const ModelSpec& spec = model_.model.spec();
  std::vector<int32_t> text =
      prompt && !prompt->ids.empty() ? prompt->ids : std::vector{spec.decoder.vocabulary.eos_id};
  const int64_t start = std::ssize(text);
  Range cached{std::max<int64_t>(0, start - spec.decoder.max_positions)};  // the part of `text` that is in the cache
  cached.end = cached.begin;

  MicroBatch batch;
  for (bool active = prompt.has_value(); mesh_.shard().any(active);) {
    batch = {};
    if (active) {
      if (std::ssize(text) - cached.begin > spec.decoder.max_positions) {
        cached.begin = cached.end = std::ssize(text) - ceil_div(spec.decoder.max_positions, 2);
      }
      // With LongRoPE, the keys of a short text are of no use once it is long.
      const int64_t short_length = spec.decoder.short_length();
      if (cached.size() <= short_length && std::ssize(text) - cached.begin > short_length) cached.end = cached.begin;
      batch.inputs.assign(text.begin() + cached.end, text.end());
      batch.offsets.push_back(static_cast<int32_t>(batch.tokens()));
    }
    model_.model.forward(batch, Mode::decode, model_.weights, cached.size());
    const ConstTensor logits = model_.model.last_logits(model_.weights);
    if (!active) continue;
    cached.end = std::ssize(text);
    const int32_t token = choose(logits, *prompt, cached.end - start);
    const bool ends = token == spec.decoder.vocabulary.eos_id || std::ranges::count(prompt->ends, token) > 0;
    if (!ends) text.push_back(token);
    if (!ends && prompt->show) prompt->show(std::span(text).subspan(start));
    active = !ends && std::ssize(text) - start < std::min(options_.max_len_b, prompt->most_added);
  }
  return {text.begin() + start, text.end()};
}

}  // namespace weft
