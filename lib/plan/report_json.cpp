#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "plan/report.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

Json by_use(const std::array<int64_t, kUseCount>& bytes) {
  Json object = Json::object();
  for (int use = 0; use < kUseCount; ++use) {
    object[join(split(name_of(static_cast<Use>(use)), ' '), "_")] = bytes.at(use);
  }
  return object;
}

Json to_json(const RunShape& run, const Footprint& footprint, const Forecast& update) {
  const PlanReport::Totals totals(run, footprint, update);
  Json on_host = by_use(footprint.rank.host);
  on_host["program"] = footprint.rank.program;
  return {{"parameters", footprint.parameters},
          {"trained_parameters", footprint.trained_parameters},
          {"fits", footprint.fits()},
          {"leaves_room", footprint.leaves_room},
          {"shard_size", footprint.shard_size},
          {"layout", footprint.layout.name()},
          {"context_parallel", footprint.layout.context().size},
          {"expert_parallel", run.options.solver.expert_parallel},
          {"unit_size", unit_size_names().of(footprint.unit_size)},
          {"keeps_gathered", footprint.keeps_gathered},
          {"reduces_once", footprint.reduces_once},
          {"peak_bytes", footprint.rank.peak()},
          {"nccl_bytes", footprint.nccl_bytes},
          {"host_bytes", footprint.host_bytes},
          {"saves_in_background", footprint.saves_in_background},
          {"replica_bytes", footprint.replica_bytes},
          {"rank_gpu_bytes", by_use(footprint.rank.gpu)},
          {"rank_host_bytes", on_host},
          {"rank_pinned_bytes", footprint.rank.pinned},
          {"bytes_inside_nodes", std::llround(update.inside_nodes)},
          {"bytes_between_nodes", std::llround(update.between_nodes)},
          {"offload_bytes", std::llround(update.offloaded)},
          {"batches_per_update", first_batches_per_update(run.options.data, footprint.layout.ranks())},
          {"idle_ranks", totals.idle_ranks},
          {"seconds", update.seconds},
          {"muon_seconds", update.muon_seconds},
          {"exchange_seconds", update.exchange_seconds},
          {"total_seconds", totals.seconds ? Json(*totals.seconds) : Json()},
          {"checkpoint_bytes", totals.checkpoint_bytes},
          {"disk_bytes", totals.disk_bytes ? Json(*totals.disk_bytes) : Json()}};
}

Json to_json(const std::optional<Remedy>& remedy) {
  if (!remedy) return nullptr;
  Json object{{"flags", join(remedy->flags, " ")}, {"without", remedy->without}};
  object.update(to_json(remedy->run, remedy->footprint, remedy->forecast));
  return object;
}

}  // namespace

std::string PlanReport::json() const {
  Json object = to_json(run, asked.footprint, asked.forecast);
  object.update({{"device", cluster.gpu ? "cuda" : "cpu"},
                 {"nodes", cluster.nodes.size()},
                 {"ranks", cluster.ranks()},
                 {"assumptions",
                  {{"flops_per_rank", rates.flops},
                   {"network_bytes_per_second", rates.network},
                   {"inside_node_bytes_per_second", rates.inside_node},
                   {"pcie_bytes_per_second", rates.pcie},
                   {"gpu_memory_bytes_per_second", rates.gpu_memory},
                   {"host_memory_bytes_per_second", rates.host_memory}}},
                 {"recommended", to_json(advice.recommended)},
                 {"fastest", to_json(advice.fastest)}});
  if (const auto choice = attention())
    object.update({{"attention", choice->name}, {"attention_reason", choice->reason}});
  if (advice.sixteen_bits) object["with_16_bits"] = to_json(advice.sixteen_bits);
  if (advice.shorter_samples) object["with_shorter_samples"] = to_json(advice.shorter_samples);
  if (advice.more_nodes) {
    object["with_more_nodes"] = to_json(advice.more_nodes->second);
    object["with_more_nodes"]["nodes"] = advice.more_nodes->first;
  }
  if (advice.fewer_layers) object["with_fewer_layers"] = to_json(advice.fewer_layers);
  for (const Row& row : compared) object["compared"].push_back(to_json(run, row.footprint, row.forecast));
  return object.dump() + "\n";
}

}  // namespace weft
