#include "train/remedy.hpp"

#include <bit>
#include <cmath>

#include "core/text.hpp"
#include "data/batching.hpp"

namespace weft {
namespace {

constexpr int64_t kMostRanks = 1 << 16;

// The run with every choice of layout left open.
Remedy unchanged(const RunShape& run) {
  Remedy remedy{.run = run};
  remedy.run.options.shard_size = "auto";
  remedy.run.options.unit_size.reset();
  return remedy;
}

Remedy resharding(Remedy remedy) {
  bool& keeps = remedy.run.options.solver.no_reshard_after_forward;
  if (std::exchange(keeps, false)) remedy.without.emplace_back("--no-reshard-after-forward");
  return remedy;
}

Remedy recomputing(Remedy remedy) {
  bool& recomputes = remedy.run.options.solver.checkpoint_activations;
  if (!std::exchange(recomputes, true)) remedy.flags.emplace_back("--checkpoint-activations");
  return remedy;
}

// Offload spares the GPU, and dropping it spares the host.
Remedy with_offload_toggled(Remedy remedy) {
  bool& offloads = remedy.run.options.backend.cpu_offload;
  offloads = !offloads;
  (offloads ? remedy.flags : remedy.without).emplace_back("--cpu-offload");
  return remedy;
}

// What an update's size grows with. Under --batch-size alone that is samples, since most are shorter than the longest.
int64_t micro_batch_size(const RunShape& run) {
  const BatchOptions& batches = run.options.data.batches;
  return batches.max_tokens > 0 ? run.batch_tokens : trim_to_multiple(batches, batches.batch_size);
}

// Micro-batches of `samples` of the longest samples, and as many more of them as keeps an update's size.
Remedy with_samples(Remedy remedy, int64_t samples, int ranks) {
  RunShape& run = remedy.run;
  DataOptions& data = run.options.data;
  const int64_t tokens = samples * run.limits.length;
  if (tokens >= run.limits.tokens) return remedy;
  const auto lower = [&](const char* flag, int64_t& value, int64_t most) {
    if (value > most) remedy.flags.push_back(fmt::format("{} {}", flag, value = most));
  };
  const int64_t batches = first_batches_per_update(data, ranks);
  const int64_t size_before = micro_batch_size(run);
  if (data.batches.max_tokens > 0) {
    lower("--max-tokens", data.batches.max_tokens, tokens);
    run.limits.sequences = std::min(run.limits.sequences, tokens);
  } else {
    lower("--batch-size", data.batches.batch_size, samples);
    run.limits.sequences = samples;
  }
  if (data.max_tokens_valid) lower("--max-tokens-valid", *data.max_tokens_valid, tokens);
  if (data.batch_size_valid) lower("--batch-size-valid", *data.batch_size_valid, samples);
  run.batch_tokens = std::min(run.batch_tokens, tokens);
  if (const int64_t size = micro_batch_size(run); !data.tokens_per_update && size < size_before) {
    data.batches_per_update =
        std::llround(static_cast<double>(batches) * static_cast<double>(size_before) / static_cast<double>(size));
    remedy.flags.push_back(fmt::format("--batches-per-update {}", *data.batches_per_update));
  }
  run.limits.tokens = tokens;
  if (run.search) run.search = SearchPlan(run.options.bleu.beam, run.model, run.search->source_length, 0, tokens);
  return remedy;
}

bool can_fit(const Planner& planner, const Remedy& remedy) {
  return planner.plan(remedy.run, "world").fits();
}

bool can_fit_at_any_cost(const Planner& planner, const Remedy& remedy) {
  return can_fit(planner, with_samples(recomputing(resharding(remedy)), 1, planner.cluster().ranks()));
}

// The run as it is, and on GPUs with offload toggled.
std::vector<Remedy> placements(const Planner& planner, const RunShape& run) {
  std::vector<Remedy> remedies{unchanged(run)};
  if (planner.cluster().gpu) remedies.push_back(with_offload_toggled(unchanged(run)));
  return remedies;
}

bool can_fit_at_any_cost(const Planner& planner, const RunShape& run) {
  return std::ranges::any_of(placements(planner, run),
                             [&](const Remedy& remedy) { return can_fit_at_any_cost(planner, remedy); });
}

// Given that it fits at some cost.
Remedy cheapest(const Planner& planner, const Remedy& start) {
  if (can_fit(planner, start)) return start;
  const BatchLimits& limits = start.run.limits;
  for (int64_t samples = ceil_div(limits.tokens, limits.length);;) {
    Remedy smaller = with_samples(resharding(start), samples, planner.cluster().ranks());
    if (can_fit(planner, smaller)) return smaller;
    if (samples == 1 || can_fit(planner, recomputing(smaller))) return recomputing(smaller);
    samples = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(samples - 1)));
  }
}

// The least value in (`fails`, `holds`] for which the condition holds.
int64_t bisect(int64_t fails, int64_t holds, const std::function<bool(int64_t)>& condition) {
  while (holds - fails > 1) {
    const int64_t middle = fails + (holds - fails) / 2;
    (condition(middle) ? holds : fails) = middle;
  }
  return holds;
}

// An update keeps its size on more nodes only if the flags fix it, so that is left as they say.
std::optional<std::pair<int64_t, Remedy>> with_more_nodes(const Planner& planner, const RunShape& run) {
  const auto fits_on = [&](int64_t nodes) { return can_fit_at_any_cost(planner.on_nodes(nodes), run); };
  const int64_t most = kMostRanks / planner.cluster().nodes.front().ranks;
  const auto present = std::ssize(planner.cluster().nodes);
  if (most <= present || !fits_on(most)) return std::nullopt;
  int64_t enough = 2 * present;
  while (enough < most && !fits_on(enough)) enough *= 2;
  const int64_t nodes = bisect(enough / 2, std::min(enough, most), fits_on);
  std::optional<Remedy> remedy = recommend(planner.on_nodes(nodes), run);
  if (!remedy) return std::nullopt;
  return std::pair(nodes, std::move(*remedy));
}

std::optional<Remedy> with_fewer_layers(const Planner& planner, RunShape run) {
  const auto too_many = [&](int64_t layers) {
    run.model.layers = layers;
    return !can_fit_at_any_cost(planner, run);
  };
  const int64_t asked = run.model.layers;
  if (too_many(1)) return std::nullopt;
  const int64_t layers = bisect(1, asked, too_many) - 1;
  run.model.layers = layers;
  std::optional<Remedy> remedy = recommend(planner, run);
  if (remedy) remedy->flags.insert(remedy->flags.begin(), fmt::format("--decoder-layers {}", layers));
  return remedy;
}

}  // namespace

std::string Remedy::text() const {
  return join(flags, " ") + (without.empty() ? "" : ", without " + join(without, " or "));
}

std::optional<Remedy> recommend(const Planner& planner, const RunShape& run) {
  for (const Remedy& placement : placements(planner, run)) {
    if (!can_fit_at_any_cost(planner, placement)) continue;
    Remedy remedy = cheapest(planner, placement);
    remedy.footprint = planner.plan(remedy.run);
    remedy.flags.insert(remedy.flags.begin(), "--shard-size " + remedy.footprint.shard_size);
    if (run.options.unit_size.value_or(remedy.footprint.unit_size) != remedy.footprint.unit_size) {
      remedy.flags.emplace_back("--unit-size auto");
    }
    return remedy;
  }
  return std::nullopt;
}

LastResorts last_resorts(const Planner& planner, const RunShape& run) {
  return {with_more_nodes(planner, run), with_fewer_layers(planner, run)};
}

std::string LastResorts::text() const {
  std::string text = "No flags make it fit, at any --shard-size.";
  if (more_nodes) {
    text += fmt::format(" It would fit {} such nodes with {}.", more_nodes->first, more_nodes->second.text());
  }
  if (fewer_layers) {
    text += fmt::format(" A model of {} parameters would fit, with {}.",
                        format_count(fewer_layers->footprint.parameters), fewer_layers->text());
  }
  if (!more_nodes && !fewer_layers) text += " It needs narrower layers, shorter samples or a smaller vocabulary.";
  return text;
}

std::string what_would_fit(const Planner& planner, const RunShape& run) {
  const std::optional<Remedy> remedy = recommend(planner, run);
  return remedy ? fmt::format("It would fit with {}.", remedy->text()) : last_resorts(planner, run).text();
}

}  // namespace weft
