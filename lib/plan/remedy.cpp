#include "plan/remedy.hpp"

#include <bit>
#include <cmath>

#include "batch/batching.hpp"
#include "core/text.hpp"
#include "plan/context_sizes.hpp"
#include "plan/expert_parallel.hpp"

namespace weft {
namespace {

// For shorter parts of a sample, smaller micro-batches or recomputation are the better cure.
constexpr int64_t kShortestPart = 2048;

// What an update's size grows with. Under --batch-size alone that is samples, since most are shorter than the longest.
int64_t micro_batch_size(const RunShape& run) {
  const BatchOptions& batches = run.options.data.batches;
  return batches.max_tokens > 0 ? run.batch_tokens : trim_to_multiple(batches, batches.batch_size);
}

void name_changes(Remedy& remedy, const RunShape& asked) {
  const TrainOptions& before = asked.options;
  const TrainOptions& after = remedy.run.options;
  const auto number = [&](const char* flag, std::optional<int64_t> was, std::optional<int64_t> is) {
    if (is && is != was) remedy.flags.push_back(fmt::format("{} {}", flag, *is));
  };
  const auto toggle = [&](const char* flag, bool was, bool is) {
    if (is != was) (is ? remedy.flags : remedy.without).emplace_back(flag);
  };
  number("--decoder-layers", std::ssize(asked.model.decoder.blocks), std::ssize(remedy.run.model.decoder.blocks));
  if (after.backend.dtype != before.backend.dtype) {
    remedy.flags.push_back(fmt::format("--{}", name_of(after.backend.dtype)));
  }
  number("--tokens-per-sample", before.data.batches.tokens_per_sample, after.data.batches.tokens_per_sample);
  remedy.flags.push_back("--shard-size " + remedy.footprint.shard_size);
  number("--context-parallel", before.context_parallel, after.context_parallel);
  number("--expert-parallel", before.solver.expert_parallel, after.solver.expert_parallel);
  if (after.unit_size != before.unit_size) {
    remedy.flags.push_back(fmt::format("--unit-size {}", unit_size_names().of(remedy.footprint.unit_size)));
  }
  toggle("--cpu-offload", before.backend.cpu_offload, after.backend.cpu_offload);
  if (const Recompute recompute = after.solver.recompute; recompute != before.solver.recompute) {
    remedy.flags.push_back(recompute == Recompute::blocks ? "--checkpoint-activations"
                                                          : "--recompute " + recompute_names().of(recompute));
  }
  if (after.solver.state_precision != before.solver.state_precision)
    remedy.flags.emplace_back("--state-precision bf16");
  toggle("--no-reshard-after-forward", before.solver.keep_gathered == true, after.solver.keep_gathered == true);
  toggle("--reshard-after-forward", before.solver.keep_gathered == false, after.solver.keep_gathered == false);
  if (after.solver.reduce_once != before.solver.reduce_once) remedy.flags.emplace_back("--reduce-every auto");
  number("--max-tokens", before.data.batches.max_tokens, after.data.batches.max_tokens);
  number("--batch-size", before.data.batches.batch_size, after.data.batches.batch_size);
  number("--max-tokens-valid", before.data.max_tokens_valid, after.data.max_tokens_valid);
  number("--batch-size-valid", before.data.batch_size_valid, after.data.batch_size_valid);
  number("--batches-per-update", before.data.batches_per_update, after.data.batches_per_update);
}

// The run with what its groups keep left to the plan.
RunShape left_to_plan(RunShape run) {
  run.options.solver.keep_gathered.reset();
  run.options.solver.reduce_once.reset();
  return run;
}

// The run's own --context-parallel, if these ranks allow it, and the larger ones that are worth trying.
std::vector<int> context_sizes_to_try(const RunShape& run, int ranks) {
  std::vector<int> sizes = context_sizes(run.model, ranks);
  const int own = run.options.context_parallel;
  std::erase_if(sizes,
                [&](int size) { return size < own || (size > own && run.limits.length / size < kShortestPart); });
  return sizes;
}

// The run with each setting of the switches that trade memory for time.
std::vector<RunShape> with_all_switches(const RunShape& run, const Cluster& cluster) {
  std::vector<RunShape> keeping{run};
  if (run.options.solver.keep_gathered || run.options.solver.reduce_once) {
    keeping.push_back(left_to_plan(run));
  } else if (!cluster.gpu) {
    keeping.emplace_back(run).options.solver.keep_gathered = true;
  }
  std::vector<RunShape> runs;
  for (RunShape& each : keeping) {
    for (const Recompute recompute : {Recompute::none, Recompute::cheap, Recompute::blocks}) {
      each.options.solver.recompute = recompute;
      runs.push_back(each);
      if (cluster.gpu) runs.emplace_back(each).options.backend.cpu_offload ^= true;
    }
  }
  std::vector<RunShape> shared;
  for (const int size : context_sizes_to_try(run, cluster.ranks())) {
    for (const int expert_size : expert_sizes_to_try(run, cluster)) {
      for (const RunShape& each : runs) {
        TrainOptions& options = shared.emplace_back(each).options;
        options.context_parallel = size;
        options.solver.expert_parallel = expert_size;
      }
    }
  }
  return shared;
}

// A run in fp32 gains more from 16 bits, which are offered apart.
std::optional<RunShape> with_state_in_bf16(RunShape run) {
  SolverOptions& solver = run.options.solver;
  if (run.options.backend.dtype == DType::f32 || solver.state_precision != DType::f32 || solver.link.local_updates > 0)
    return std::nullopt;
  solver.state_precision = DType::bf16;
  return run;
}

Footprint at_its_least(const Planner& planner, const RunShape& run, const std::string& shard_size) {
  RunShape least = with_samples(run, 1, planner.cluster().ranks());
  least.options.unit_size.reset();
  SolverOptions& solver = least.options.solver;
  solver.keep_gathered = solver.keep_gathered == true;
  solver.reduce_once = solver.reduce_once == true;
  return planner.plan(least, shard_size);
}

// Adds the run if it fits, and with ever smaller units until it leaves room. Returns whether it came to that.
bool add_units(std::vector<Remedy>& ways, const Planner& planner, RunShape run) {
  for (;;) {
    const Footprint footprint = planner.plan(run);
    if (footprint.fits()) ways.push_back({.run = run, .footprint = footprint});
    if (footprint.leaves_room) return true;
    const bool tried_all = !run.options.unit_size && !footprint.fits();
    if (tried_all || footprint.unit_size == UnitSize::matrix) return false;
    run.options.unit_size = footprint.unit_size == UnitSize::block ? UnitSize::sublayer : UnitSize::matrix;
  }
}

// Once there is room, smaller micro-batches gain only by giving work to idle ranks.
void add_micro_batches(std::vector<Remedy>& ways, const Planner& planner, const RunShape& run) {
  const int ranks = planner.cluster().ranks();
  for (int64_t samples = ceil_div(run.limits.tokens, run.limits.length); samples > 0;
       samples = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(samples - 1)))) {
    const RunShape smaller = with_samples(run, samples, ranks);
    if (add_units(ways, planner, smaller) && smaller.batches(ranks) * run.options.context_parallel % ranks == 0) return;
  }
}

}  // namespace

std::string Remedy::text() const {
  return join(flags, " ") + (without.empty() ? "" : ", without " + join(without, " or "));
}

RunShape with_samples(RunShape run, int64_t samples, int ranks) {
  DataOptions& data = run.options.data;
  const int64_t tokens = samples * run.limits.length;
  if (tokens >= run.limits.tokens) return run;
  const auto lower = [](int64_t& value, int64_t most) { value = std::min(value, most); };
  const int64_t batches = first_batches_per_update(data, ranks);
  const int64_t size_before = micro_batch_size(run);
  if (data.batches.max_tokens > 0) {
    lower(data.batches.max_tokens, tokens);
    lower(run.limits.sequences, tokens);
  } else {
    lower(data.batches.batch_size, samples);
    run.limits.sequences = samples;
  }
  if (data.max_tokens_valid) lower(*data.max_tokens_valid, tokens);
  if (data.batch_size_valid) lower(*data.batch_size_valid, samples);
  lower(run.batch_tokens, tokens);
  if (const int64_t size = micro_batch_size(run); size < size_before) {
    run.cut_batches(batches, static_cast<double>(size_before) / static_cast<double>(size));
  }
  run.limits.tokens = tokens;
  if (run.search) run.search = SearchPlan(run.options.bleu.beam, run.model, run.search->source_length, 0, tokens);
  return run;
}

std::vector<Remedy> ways_to_fit(const Planner& planner, const Speeds& speeds, const RunShape& asked,
                                const RunShape& run) {
  const Cluster& cluster = planner.cluster();
  const Rates rates = speeds.rates(cluster, run.options.backend.dtype);
  std::vector<Remedy> ways;
  const auto add = [&](RunShape& switched) {
    const size_t known = ways.size();
    for (const std::string& shard_size : planner.shard_sizes(switched)) {
      const Footprint least = at_its_least(planner, switched, shard_size);
      if (!least.fits() || planner.may_overfill_hosts(switched, least.layout)) continue;
      switched.options.shard_size = shard_size;
      add_micro_batches(ways, planner, switched);
    }
    for (Remedy& way : std::span(ways).subspan(known)) {
      way.forecast = forecast(way.run, way.footprint, cluster, rates);
      name_changes(way, asked);
    }
  };
  for (RunShape& switched : with_all_switches(run, cluster)) add(switched);

  // A state in bf16 changes the result, so it is tried only against offload, or if nothing else fits.
  const std::optional<Remedy> best = best_of(ways, cluster);
  const std::optional<RunShape> narrow = with_state_in_bf16(run);
  const bool adds_offload = best && best->run.options.backend.cpu_offload && !run.options.backend.cpu_offload;
  if (!narrow || (best && !adds_offload)) return ways;
  for (RunShape& switched : with_all_switches(*narrow, cluster)) {
    if (!best || !switched.options.backend.cpu_offload) add(switched);
  }
  return ways;
}

bool can_fit(const Planner& planner, const RunShape& run) {
  RunShape least = left_to_plan(with_state_in_bf16(run).value_or(run));
  least.options.solver.recompute = Recompute::blocks;
  const std::vector<int> sizes = context_sizes_to_try(run, planner.cluster().ranks());
  if (sizes.empty()) return false;
  least.options.context_parallel = sizes.back();
  const auto fits = [&](bool offload) {
    least.options.backend.cpu_offload = offload;
    return std::ranges::any_of(expert_sizes_to_try(run, planner.cluster()), [&](int size) {
      least.options.solver.expert_parallel = size;
      return at_its_least(planner, least, "world").fits();
    });
  };
  return fits(false) || (planner.cluster().gpu && fits(true));
}

std::optional<Remedy> fastest_of(const std::vector<Remedy>& ways, const Cluster& cluster) {
  if (ways.empty()) return std::nullopt;
  const auto seconds = [](const Remedy& way) { return way.forecast.seconds; };
  const double least = seconds(*std::ranges::min_element(ways, {}, seconds));
  return *std::ranges::min_element(ways, {}, [&](const Remedy& way) {
    const double replicas_per_node = way.footprint.layout.groups() / static_cast<double>(cluster.nodes.size());
    return std::tuple(seconds(way) > kAsFast * least, std::ranges::count(way.flags, "--cpu-offload"),
                      way.run.options.context_parallel, -way.run.batch_tokens, way.flags.size() + way.without.size(),
                      std::abs(std::log(replicas_per_node)), seconds(way));
  });
}

std::optional<Remedy> best_of(std::vector<Remedy> ways, const Cluster& cluster) {
  const auto is_tight = [](const Remedy& way) { return !way.footprint.leaves_room; };
  if (!std::ranges::all_of(ways, is_tight)) std::erase_if(ways, is_tight);
  return fastest_of(ways, cluster);
}

}  // namespace weft
