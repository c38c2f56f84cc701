#include "plan/report.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.hpp"

namespace weft {
namespace {

using Row = PlanReport::Row;
using Totals = PlanReport::Totals;

// A CPU's peak is measured, and all the estimates must rest on the same measurement.
Speeds with_one_peak(Speeds speeds, const Cluster& cluster, DType dtype) {
  if (cluster.gpu || speeds.device_tflops) return speeds;
  const Rates rates = speeds.rates(cluster, dtype);
  speeds.device_tflops = rates.flops / rates.share_of_peak * 1e-12;
  return speeds;
}

Row row_of(const PlanReport& report, Footprint footprint) {
  const Forecast update = forecast(report.run, footprint, report.cluster, report.rates);
  return {std::move(footprint), update};
}

int64_t whole_bytes(double bytes) {
  return std::llround(std::min(bytes, 0x1p62));
}

std::string bytes_or_dash(double bytes) {
  return bytes > 0 ? format_bytes(whole_bytes(bytes)) : "-";
}

std::string seconds_text(double seconds) {
  return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 3 : (seconds < 100 ? 2 : 0));
}

std::string long_time_text(double seconds) {
  if (seconds >= kSecondsInADay) return fmt::format("{:.1f} days", seconds / kSecondsInADay);
  if (seconds >= 3600) return fmt::format("{:.1f} hours", seconds / 3600);
  return seconds >= 60 ? fmt::format("{:.1f} minutes", seconds / 60) : seconds_text(seconds);
}

// "12.5 days and 9,600 GPU-hours"
std::string cost_text(double seconds, const Cluster& cluster) {
  const double hours = seconds / 3600 * static_cast<double>(cluster.gpu ? cluster.ranks() : std::ssize(cluster.nodes));
  const bool is_countable = hours >= 10 && hours < 1e18;
  return fmt::format("{} and {} {}-hours", long_time_text(seconds),
                     is_countable ? format_count(std::llround(hours)) : fmt::format("{:.2g}", hours),
                     cluster.gpu ? "GPU" : "node");
}

double tokens_per_update(const RunShape& run, const Forecast& update) {
  return static_cast<double>(update.batches) * static_cast<double>(run.batch_tokens);
}

std::string speed_text(const RunShape& run, const Forecast& update) {
  return format_count(std::llround(tokens_per_update(run, update) / update.seconds)) + " tokens/s";
}

std::string verdict(const Footprint& footprint) {
  if (footprint.fits()) return footprint.leaves_room ? "yes" : "barely";
  return footprint.fits_device ? "no: host" : (footprint.fits_host ? "no: GPU" : "no: both");
}

Objections objections_of(const PlanReport& report) {
  return objections_to_cudnn(report.asked.footprint.workload, report.cluster.gpu.value(),
                             lacks_cudnn() ? kNoCudnn : kNewestCudnn);
}

// The share of the peak is that of cuDNN's attention, and at long lengths attention is most of the work.
std::string attention_caveat(const PlanReport& report) {
  if (!report.cluster.gpu || objections_of(report).at({.backward = true}).empty()) return "";
  return "These times do not allow for Weft's own attention, which is slower than cuDNN's and costs most on long "
         "samples.\n";
}

std::string attention_line(const PlanReport& report) {
  const std::optional<AttentionChoice> choice = report.attention();
  if (!choice) return "";
  return fmt::format("attention   {}, {}\n", choice->name == "own" ? "Weft's own" : "cuDNN", choice->reason);
}

std::string heading(const PlanReport& report) {
  const Footprint& footprint = report.asked.footprint;
  const Cluster& cluster = report.cluster;
  const RunShape& run = report.run;
  const std::string device =
      cluster.gpu ? "a GPU of " + format_bytes(cluster.gpu->memory_bytes) : count_of(cluster.threads, "CPU thread");
  const std::string trained =
      run.model.tuning.is_partial() ? fmt::format(" ({} trained)", format_count(footprint.trained_parameters)) : "";
  const int parts = run.options.context_parallel;
  const std::string shared = parts > 1 ? fmt::format(", each shared by {} ranks", parts) : "";
  return fmt::format(
      "model       {}, {} parameters{}, vocabulary {}, in {}\n"
      "cluster     {} on {}, each rank with {}\n"
      "layout      {} (replicas x shards), a {} in each unit\n"
      "update      {} of up to {} tokens{}\n"
      "checkpoint  {}\n",
      run.model.arch, format_count(footprint.parameters), trained, format_count(run.model.decoder.vocabulary.size),
      name_of(run.options.backend.dtype), count_of(cluster.ranks(), "rank"),
      count_of(std::ssize(cluster.nodes), "node"), device, footprint.layout.name(),
      unit_size_names().of(footprint.unit_size), count_of(report.asked.forecast.batches, "micro-batch"),
      format_count(run.batch_tokens), shared, format_bytes(checkpoint_bytes(run, footprint)));
}

std::string memory_table(const PlanReport& report) {
  const Footprint& footprint = report.asked.footprint;
  const RankMemory& rank = footprint.rank;
  const auto line = [&](const char* name, int64_t on_gpu, int64_t on_host) {
    return fmt::format("  {:<20}{}{:>12}\n", name,
                       rank.has_gpu ? fmt::format("{:>12}", bytes_or_dash(static_cast<double>(on_gpu))) : "",
                       bytes_or_dash(static_cast<double>(on_host)));
  };
  std::string text = fmt::format("{:<22}{}{:>12}\n", "memory per rank", rank.has_gpu ? "         GPU" : "", "host");
  for (int use = 0; use < kUseCount; ++use) {
    text += line(name_of(static_cast<Use>(use)), rank.gpu.at(use), rank.host.at(use));
  }
  text += line("program", 0, rank.program) + line("total", rank.on_gpu(), rank.on_host());
  if (rank.has_gpu) {
    text += line("  of which pinned", 0, rank.pinned);
    text +=
        fmt::format("A GPU has room for {}, beside CUDA{}: {}.\n", format_bytes(footprint.gpu_room),
                    footprint.nccl_bytes > 0 ? fmt::format(" and {} for NCCL", format_bytes(footprint.nccl_bytes)) : "",
                    footprint.fits_device ? "it fits" : "IT DOES NOT FIT");
  }
  const int64_t has = report.cluster.nodes.front().memory_bytes;
  text += fmt::format("A node needs {} of host memory{}.\n", format_bytes(footprint.host_bytes),
                      has == 0 ? ". Give --host-memory to have that checked"
                               : fmt::format(", and has room for {}: {}", format_bytes(usable_host_bytes(has)),
                                             footprint.fits_host ? "it fits" : "IT DOES NOT FIT"));
  if (footprint.copy_bytes == 0) return text;
  const std::string copy = format_bytes(footprint.copy_bytes);
  return text +
         (footprint.saves_in_background
              ? fmt::format("Of that, {} is for saving in the background. With less memory, saves block.\n", copy)
              : fmt::format("Saves will block, since saving in the background would take {} more.\n", copy));
}

std::string time_table(const PlanReport& report) {
  const Forecast& update = report.asked.forecast;
  const Rates& rates = report.rates;
  const bool on_gpus = report.cluster.gpu.has_value();
  const auto line = [](const char* name, double seconds, const std::string& assumed) {
    return seconds > 0 ? fmt::format("  {:<20}{:>12}  {}\n", name, seconds_text(seconds), assumed) : "";
  };
  const std::string links =
      fmt::format("{:g} Gbit/s a node, {:g} a rank inside it", rates.network * 8e-9, rates.inside_node * 8e-9);
  std::string text =
      fmt::format("bytes per update, from all ranks\n  {:<20}{:>12}\n  {:<20}{:>12}\n", "inside nodes",
                  bytes_or_dash(update.inside_nodes), "between nodes", bytes_or_dash(update.between_nodes));
  if (update.offloaded > 0)
    text += fmt::format("  {:<20}{:>12}\n", "to and from hosts", bytes_or_dash(update.offloaded));
  if (const std::string inside = traffic_text(report.run, report.asked.footprint); !inside.empty())
    text += fmt::format("Inside a group, {}.\n", inside);
  text += fmt::format("\n{:<22}{:>12}  assuming no latency, and\n", "time per update", "estimate");
  text += line("compute", update.compute_seconds,
               fmt::format("{:.0f}% of a rank's peak of {:.3g} TFLOP/s", 100 * rates.share_of_peak,
                           rates.flops * 1e-12 / rates.share_of_peak) +
                   (on_gpus && report.run.batch_tokens < kTokensToFillGpu * report.run.options.context_parallel
                        ? fmt::format(", as if on {} tokens", format_count(kTokensToFillGpu))
                        : ""));
  text += line("exchange of tokens", update.exchange_seconds, links + "; nothing hides it");
  text += line("inside shard groups", update.shard_seconds, links + "; behind the compute");
  text += line("offload's copies", update.offload_seconds,
               fmt::format("{:g} GB/s for each GPU; behind the compute", rates.pcie * 1e-9));
  const bool merges = report.run.options.solver.link.local_updates > 0;
  text += line("between replicas", update.replica_seconds,
               links + (merges ? "; its share of a merge, which nothing hides" : "; behind the last backward pass"));
  text += line("Newton-Schulz", update.muon_seconds,
               fmt::format("the same share of its peak in bf16; {:.1f}% of the update",
                           100 * update.muon_seconds / update.seconds));
  text += line(update.muon_seconds > 0 ? "Muon and Adam" : "Adam", update.optimizer_seconds,
               on_gpus && update.offloaded == 0
                   ? fmt::format("{:g} GB/s of memory for each GPU", rates.gpu_memory * 1e-9)
                   : fmt::format("{:g} GB/s of memory for each node", rates.host_memory * 1e-9));
  return text + line("total", update.seconds, speed_text(report.run, update)) + attention_caveat(report);
}

std::string idle_line(const RunShape& run, const Forecast& update, const Layout& layout) {
  std::vector<int> mesh_ranks(layout.ranks());
  std::iota(mesh_ranks.begin(), mesh_ranks.end(), 0);
  const std::string text = idle_ranks_text(update.batches, run.epoch_batches, mesh_ranks, layout);
  return text.empty() ? "" : fmt::format("  {:<10}{}\n", "idle", text);
}

std::string length_text(const RunShape& run, const Totals& totals, const Forecast& update, const Cluster& cluster) {
  const auto of_updates = [&](int64_t count) {
    return fmt::format("{}, in {}", count_of(count, "update"),
                       cost_text(static_cast<double>(count) * update.seconds, cluster));
  };
  const Outlook& outlook = totals.outlook;
  if (outlook.updates) return of_updates(*outlook.updates);
  if (outlook.epoch_updates > 0)
    return "no --max-update or --max-epoch; an epoch has " + of_updates(outlook.epoch_updates);
  return fmt::format("{}; a billion tokens take {}",
                     run.options.max_epoch > 0 ? "--max-epoch needs DATA" : "no --max-update",
                     cost_text(1e9 / tokens_per_update(run, update) * update.seconds, cluster));
}

std::string disk_text(const RunShape& run, const Totals& totals, const Forecast& update) {
  if (run.options.save.no_save) return "none, with --no-save";
  const RetentionOptions& keep = run.options.save.retention;
  const std::string each = format_bytes(totals.checkpoint_bytes);
  const bool epochs_unknown =
      run.epoch_batches == 0 && run.options.max_epoch == 0 && !keep.no_epoch_checkpoints && keep.keep_last_epochs <= 0;
  if (totals.disk_bytes) {
    return fmt::format("up to {}, in {:.0f} checkpoints{}", format_bytes(*totals.disk_bytes),
                       totals.outlook.checkpoints.value(),
                       epochs_unknown ? ", and " + each + " for each epoch after the first" : "");
  }
  const double in_a_day =
      totals.outlook.kept_per_update * static_cast<double>(totals.checkpoint_bytes) * kSecondsInADay / update.seconds;
  std::vector<std::string> growth;
  if (in_a_day > 0) growth.push_back(bytes_or_dash(in_a_day) + " a day");
  if (epochs_unknown) growth.push_back(each + " an epoch");
  return fmt::format("grows by {}. See --keep-last-epochs and --keep-interval-updates.", join(growth, " and "));
}

// Lines on the whole of a run.
std::string totals_text(const RunShape& run, const Footprint& footprint, const Forecast& update,
                        const Cluster& cluster) {
  const Totals totals(run, footprint, update);
  return idle_line(run, update, footprint.layout) + fmt::format("  {:<10}{}\n  {:<10}{}\n", "run",
                                                                length_text(run, totals, update, cluster), "disk",
                                                                disk_text(run, totals, update));
}

std::string comparison(const PlanReport& report) {
  const auto line = [](const auto&... cells) {
    return fmt::format("{:>10}  {:<9}{:>11}{:>14}{:>14}{:>15}{:>11}  {}\n", cells...);
  };
  std::string text =
      line("shard size", "unit", "per rank", "host per node", "inside nodes", "between nodes", "time", "fits");
  for (const auto& [footprint, update] : report.compared) {
    text += line(footprint.shard_size, unit_size_names().of(footprint.unit_size), format_bytes(footprint.rank.peak()),
                 format_bytes(footprint.host_bytes), bytes_or_dash(update.inside_nodes),
                 bytes_or_dash(update.between_nodes), seconds_text(update.seconds), verdict(footprint));
  }
  return text;
}

std::string memory_text(const Footprint& footprint, const Cluster& cluster) {
  const std::string peak = format_bytes(footprint.rank.peak());
  const std::string rank =
      cluster.gpu ? fmt::format("{} of a GPU's {}", peak, format_bytes(footprint.gpu_room)) : peak + " per rank";
  const int64_t copy = footprint.saves_in_background ? footprint.copy_bytes : 0;
  return fmt::format(
      "{}\n  {:<10}{} per node{}{}", rank, "host", format_bytes(footprint.host_bytes - copy),
      copy > 0 ? fmt::format(", or {} to save in the background", format_bytes(footprint.host_bytes)) : "",
      cluster.nodes.front().memory_bytes == 0 ? "; give --host-memory to have that checked" : "");
}

// The advice then rests on a rate that may be only the default.
std::string network_line(const Remedy& way, const PlanReport& report) {
  constexpr double kWorthSaying = 0.1;
  const Forecast& update = way.forecast;
  const Cluster& cluster = report.cluster;
  const int team = std::lcm(way.run.options.context_parallel, way.run.options.solver.expert_parallel);
  const bool tokens_stay = std::ranges::all_of(cluster.node_sizes(), [&](int ranks) { return ranks % team == 0; });
  const double in_passes = update.compute_seconds + (tokens_stay ? update.exchange_seconds : 0);
  const double waiting =
      1 -
      (std::max(in_passes, update.offload_seconds) + update.optimizer_seconds + update.muon_seconds) / update.seconds;
  const bool is_network = update.between_nodes / static_cast<double>(cluster.nodes.size()) / report.rates.network >
                          update.inside_nodes / cluster.ranks() / report.rates.inside_node;
  if (waiting < kWorthSaying || !is_network) return "";
  return fmt::format("  {:<10}{:.0f}% of that time is spent waiting for it, at --link-gbps {:g}\n", "network",
                     100 * waiting, report.speeds.link_gbps);
}

std::string advice_text(const PlanReport& report) {
  const RunAdvice& advice = report.advice;
  if (!advice.recommended) return advice.cures() + "\n";
  const Remedy& best = *advice.recommended;
  std::string text = fmt::format("Recommended: {}.\n  {:<10}{}\n  {:<10}{}, at {}\n", best.text(), "memory",
                                 memory_text(best.footprint, report.cluster), "update",
                                 seconds_text(best.forecast.seconds), speed_text(best.run, best.forecast));
  text += network_line(best, report) + totals_text(best.run, best.footprint, best.forecast, report.cluster);
  if (!best.footprint.leaves_room)
    text += "No layout leaves a tenth of the memory free, so try this one briefly first.\n";
  const auto other = [&](const char* what, const std::optional<Remedy>& way) {
    if (!way) return;
    text += fmt::format("{}: {}. That takes {} per rank, and {} an update.\n", what, way->text(),
                        format_bytes(way->footprint.rank.peak()), seconds_text(way->forecast.seconds));
  };
  other("Faster, with less than a tenth free", advice.fastest);
  other("Faster in 16 bits", advice.sixteen_bits);
  return text;
}

std::string on_smaller_gpus(const PlanReport& report) {
  Cluster cluster = report.cluster;
  if (!cluster.gpu || !report.advice.recommended) return "";
  const int64_t memory = cluster.gpu->memory_bytes /= 2;
  const std::optional<Remedy> remedy = recommend(Planner(cluster), report.speeds, report.run);
  return fmt::format("On GPUs of {}: {}.\n", format_bytes(memory), remedy ? remedy->text() : "no layout makes it fit");
}

}  // namespace

PlanReport::Totals::Totals(const RunShape& run, const Footprint& footprint, const Forecast& update)
    : outlook(run.options, update.batches, run.epoch_batches),
      idle_ranks(std::max<int64_t>(0, footprint.layout.ranks() - update.batches * footprint.layout.context().size)),
      checkpoint_bytes(weft::checkpoint_bytes(run, footprint)) {
  if (outlook.updates) seconds = static_cast<double>(*outlook.updates) * update.seconds;
  if (outlook.checkpoints) disk_bytes = whole_bytes(*outlook.checkpoints * static_cast<double>(checkpoint_bytes));
}

// A shard size that the cluster cannot have is refused before the search for advice.
PlanReport::PlanReport(const RunShape& shape, const Planner& planner, const Speeds& given)
    : run(shape),
      cluster(planner.cluster()),
      speeds(with_one_peak(given, cluster, run.options.backend.dtype)),
      rates(speeds.rates(cluster, run.options.backend.dtype)),
      asked(row_of(*this, planner.plan(run))),
      advice(planner, speeds, run) {
  for (const std::string& shard_size : planner.shard_sizes(run))
    compared.push_back(row_of(*this, planner.plan(run, shard_size)));
}

std::optional<AttentionChoice> PlanReport::attention() const {
  if (!cluster.gpu) return {};
  return describe_attention(asked.footprint.workload, objections_of(*this));
}

std::string PlanReport::text() const {
  const std::string whole =
      "in all, without the time to validate and save\n" + totals_text(run, asked.footprint, asked.forecast, cluster);
  return join({heading(*this) + attention_line(*this), memory_table(*this), time_table(*this), whole, comparison(*this),
               advice_text(*this) + on_smaller_gpus(*this)},
              "\n");
}

}  // namespace weft
