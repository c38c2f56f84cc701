#include "app/plan_report.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;
using Row = PlanReport::Row;

constexpr double kClearlyFaster = 1.1;

Row row_of(const PlanReport& report, Footprint footprint) {
  const Forecast update = forecast(report.run, footprint, report.cluster, report.rates);
  return {std::move(footprint), update};
}

std::string bytes_or_dash(double bytes) {
  return bytes > 0 ? format_bytes(std::llround(bytes)) : "-";
}

std::string seconds_text(double seconds) {
  return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 3 : (seconds < 100 ? 2 : 0));
}

std::string verdict(const Footprint& footprint) {
  if (footprint.fits()) return "yes";
  return footprint.fits_device ? "no: host" : (footprint.fits_host ? "no: GPU" : "no: both");
}

std::string heading(const PlanReport& report) {
  const Footprint& footprint = report.asked.footprint;
  const Cluster& cluster = report.cluster;
  const RunShape& run = report.run;
  const std::string device =
      cluster.gpu ? "a GPU of " + format_bytes(cluster.gpu->memory_bytes) : count_of(cluster.threads, "CPU thread");
  return fmt::format(
      "model       {}, {} parameters, vocabulary {}, in {}\n"
      "cluster     {} on {}, each rank with {}\n"
      "layout      {} (replicas x shards), a {} in each unit\n"
      "update      {} of up to {} tokens\n"
      "checkpoint  {}\n",
      run.model.arch, format_count(footprint.parameters), format_count(run.model.vocabulary.size),
      name_of(run.options.backend.dtype), count_of(cluster.ranks(), "rank"),
      count_of(std::ssize(cluster.nodes), "node"), device, footprint.layout.name(),
      unit_size_names().of(footprint.unit_size), count_of(report.asked.forecast.batches, "micro-batch"),
      format_count(run.batch_tokens), format_bytes(checkpoint_bytes(run, footprint)));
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
    text += fmt::format("A GPU has room for {}, beside CUDA and NCCL: {}.\n",
                        format_bytes(report.cluster.gpu->usable_bytes()),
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
  text += fmt::format("\n{:<22}{:>12}  assuming no latency, and\n", "time per update", "estimate");
  text += line("compute", update.compute_seconds,
               fmt::format("{:.0f}% of a rank's peak of {:.3g} TFLOP/s", 100 * report.share_of_peak,
                           rates.flops * 1e-12 / report.share_of_peak));
  text += line("inside shard groups", update.shard_seconds, links + "; behind the compute");
  text += line("offload's copies", update.offload_seconds,
               fmt::format("{:g} GB/s for each GPU; behind the compute", rates.pcie * 1e-9));
  const bool merges = report.run.options.solver.link.local_updates > 0;
  text += line("between replicas", update.replica_seconds,
               links + (merges ? "; its share of a merge, which nothing hides" : "; behind the last backward pass"));
  text += line("Adam", update.optimizer_seconds,
               on_gpus && update.offloaded == 0
                   ? fmt::format("{:g} GB/s of memory for each GPU", rates.gpu_memory * 1e-9)
                   : fmt::format("{:g} GB/s of memory for each node", rates.host_memory * 1e-9));
  const double tokens = static_cast<double>(update.batches) * static_cast<double>(report.run.batch_tokens);
  return text + line("total", update.seconds, format_count(std::llround(tokens / update.seconds)) + " tokens/s");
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

std::string on_smaller_gpus(const RunShape& run, Cluster cluster) {
  const int64_t memory = cluster.gpu.value().memory_bytes /= 2;
  const std::optional<Remedy> remedy = recommend(Planner(cluster), run);
  return fmt::format("On GPUs of {}: {}.", format_bytes(memory), remedy ? remedy->text() : "no flags make it fit");
}

Json by_use(const std::array<int64_t, kUseCount>& bytes) {
  Json object = Json::object();
  for (int use = 0; use < kUseCount; ++use) {
    object[join(split(name_of(static_cast<Use>(use)), ' '), "_")] = bytes.at(use);
  }
  return object;
}

Json to_json(const Footprint& footprint) {
  Json on_host = by_use(footprint.rank.host);
  on_host["program"] = footprint.rank.program;
  return {{"parameters", footprint.parameters},
          {"fits", footprint.fits()},
          {"shard_size", footprint.shard_size},
          {"layout", footprint.layout.name()},
          {"unit_size", unit_size_names().of(footprint.unit_size)},
          {"peak_bytes", footprint.rank.peak()},
          {"host_bytes", footprint.host_bytes},
          {"saves_in_background", footprint.saves_in_background},
          {"replica_bytes", footprint.replica_bytes},
          {"rank_gpu_bytes", by_use(footprint.rank.gpu)},
          {"rank_host_bytes", on_host},
          {"rank_pinned_bytes", footprint.rank.pinned}};
}

Json to_json(const Row& row) {
  Json object = to_json(row.footprint);
  object.update({{"bytes_inside_nodes", std::llround(row.forecast.inside_nodes)},
                 {"bytes_between_nodes", std::llround(row.forecast.between_nodes)},
                 {"offload_bytes", std::llround(row.forecast.offloaded)},
                 {"seconds", row.forecast.seconds}});
  return object;
}

Json to_json(const Remedy& remedy) {
  Json object{{"flags", join(remedy.flags, " ")}, {"without", remedy.without}};
  object.update(to_json(remedy.footprint));
  return object;
}

}  // namespace

PlanReport::PlanReport(const RunShape& shape, const Planner& planner, const Rates& assumed, double utilization)
    : run(shape), cluster(planner.cluster()), rates(assumed), share_of_peak(utilization) {
  asked = row_of(*this, planner.plan(run));
  for (const std::string& shard_size : planner.shard_sizes())
    compared.push_back(row_of(*this, planner.plan(run, shard_size)));
  recommended = recommend(planner, run);
  if (!recommended) {
    otherwise = last_resorts(planner, run);
    return;
  }
  recommended_seconds = forecast(recommended->run, recommended->footprint, cluster, rates).seconds;
  for (const Row& row : compared) {
    const double to_beat = fastest ? fastest->forecast.seconds : recommended_seconds / kClearlyFaster;
    if (row.footprint.fits() && row.forecast.seconds < to_beat) fastest = row;
  }
}

std::string PlanReport::text() const {
  std::string advice = otherwise.text();
  if (recommended) {
    advice =
        fmt::format("Recommended: {}. That takes {} per rank, and {} of host memory per node.", recommended->text(),
                    format_bytes(recommended->footprint.rank.peak()), format_bytes(recommended->footprint.host_bytes));
  }
  if (fastest) {
    advice +=
        fmt::format("\nFastest that fits: --shard-size {}, at {} an update against {}.", fastest->footprint.shard_size,
                    seconds_text(fastest->forecast.seconds), seconds_text(recommended_seconds));
  }
  if (recommended && cluster.gpu) advice += "\n" + on_smaller_gpus(run, cluster);
  return join({heading(*this), memory_table(*this), time_table(*this), comparison(*this), advice + "\n"}, "\n");
}

std::string PlanReport::json() const {
  Json object = to_json(asked);
  object.update({{"device", cluster.gpu ? "cuda" : "cpu"},
                 {"nodes", cluster.nodes.size()},
                 {"ranks", cluster.ranks()},
                 {"batches_per_update", asked.forecast.batches},
                 {"checkpoint_bytes", checkpoint_bytes(run, asked.footprint)},
                 {"assumptions",
                  {{"flops_per_rank", rates.flops},
                   {"network_bytes_per_second", rates.network},
                   {"inside_node_bytes_per_second", rates.inside_node},
                   {"pcie_bytes_per_second", rates.pcie},
                   {"gpu_memory_bytes_per_second", rates.gpu_memory},
                   {"host_memory_bytes_per_second", rates.host_memory}}},
                 {"recommended", recommended ? to_json(*recommended) : Json()},
                 {"fastest", fastest ? to_json(*fastest) : Json()}});
  if (recommended) object["recommended"]["seconds"] = recommended_seconds;
  if (otherwise.more_nodes) {
    object["with_more_nodes"] = to_json(otherwise.more_nodes->second);
    object["with_more_nodes"]["nodes"] = otherwise.more_nodes->first;
  }
  if (otherwise.fewer_layers) object["with_fewer_layers"] = to_json(*otherwise.fewer_layers);
  for (const Row& row : compared) object["compared"].push_back(to_json(row));
  return object.dump() + "\n";
}

}  // namespace weft
