#include "telemetry/summary.hpp"

#include <algorithm>
#include <numeric>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {

void log_setup(const Mesh& mesh, const Backend& backend, const Model& model, DType dtype) {
  const Layout& layout = mesh.layout();
  const auto [fewest, most] = std::ranges::minmax(layout.group_sizes());
  log::info("mesh: {} on {}, layout {} ({} of {}{})", count_of(layout.ranks(), "rank"),
            count_of(mesh.world().node_count(), "node"), layout.name(), count_of(layout.groups(), "replica"),
            fewest == most ? "" : fmt::format("{} to ", fewest), count_of(most, "shard"));
  if (const int parts = layout.context().size; parts > 1) {
    log::info("context parallelism: {} ranks share each micro-batch, and each attends with {}", parts,
              count_of(model.workload().heads, "head"));
  }
  log::info("device: {} ({}), {}", backend.device->info().kind, backend.device->info().description, name_of(dtype));
  const ModelSpec& spec = model.spec();
  const StackSpec& decoder = spec.decoder;
  const std::string encoder = spec.encoder ? fmt::format("{}+", spec.encoder->blocks.size()) : "";
  log::info("model: {}, {} parameters; {}{} of width {}, {}, vocabulary {}", spec.arch,
            format_count(model.parameter_count()), encoder, count_of(std::ssize(decoder.blocks), "layer"),
            decoder.width, count_of(decoder.blocks.front().attention.heads, "head"),
            format_count(decoder.vocabulary.size));
  const Tuning& tuning = spec.tuning;
  if (!tuning.is_partial()) return;
  const std::string adapter = fmt::format(", in a LoRA adapter of rank {} and alpha {}", tuning.rank, tuning.alpha);
  log::info("trained: {} parameters{}; frozen: {}", format_count(model.table().count()),
            tuning.has_adapter() ? adapter : "", format_count(model.frozen_table().count()));
}

void log_experts(const ModelSpec& model) {
  const StackSpec& stack = model.decoder;
  const auto block = std::ranges::find_if(stack.blocks, &ExpertsSpec::present, &BlockSpec::experts);
  if (block == stack.blocks.end()) return;
  log::info("experts: {} of {} for each token, in {} of {} blocks{}; {}", block->experts.active, block->experts.count,
            stack.blocks_with_experts(), stack.blocks.size(),
            model.tuning.has_adapter() ? ", frozen and with no adapter" : "",
            stack.balance_loss > 0 ? fmt::format("--balance-loss {} over {}", stack.balance_loss,
                                                 stack.balance_over == BalanceOver::block ? "each block" : "the model")
                                   : "the balancing loss is logged, but not trained on without --balance-loss");
}

void log_phase_times(const World& world) {
  using Op = Communicator::Op;
  const std::array<double, kPhaseCount> mine = activity::seconds_by_phase();
  const auto over_ranks = [&](Op op) {
    std::array<double, kPhaseCount> seconds = mine;
    world.all().all_reduce(std::span<double>(seconds), op);
    return seconds;
  };
  const auto least = over_ranks(Op::min);
  const auto sum = over_ranks(Op::sum);
  const auto most = over_ranks(Op::max);
  const double total = std::accumulate(sum.begin(), sum.end(), 0.0);
  log::info("{:<15}{:>11}{:>11}{:>11}{:>8}", "seconds", "min", "avg", "max", "share");
  for (int phase = 0; phase < kPhaseCount; ++phase) {
    if (most.at(phase) == 0) continue;
    log::info("{:<15}{:>11.3f}{:>11.3f}{:>11.3f}{:>7.1f}%", phase_name(static_cast<Phase>(phase)), least.at(phase),
              sum.at(phase) / world.size(), most.at(phase), 100 * sum.at(phase) / total);
  }
}

}  // namespace weft
