#include "checkpoint/migration.hpp"

#include "core/hash.hpp"

namespace weft {

void add_lineage(CheckpointHeader& header) {
  header.lineage.id.launch = hash_bytes(header.run_id);
  header.measure = measure_of(header.options);
  // These two stand for the validation data, of which nothing was recorded.
  header.measure["--valid-subset"] = header.option("valid-subset");
  header.measure[kTrainingData] = std::to_string(header.data_digest);
  header.work_without_lineage = header.progress.updates;
}

std::string restored_path(const CheckpointHeader& header) {
  for (const std::string& request : header.requests) {
    const size_t begin = std::string_view(kRestoreRequest).size();
    if (request.starts_with(kRestoreRequest)) return request.substr(begin, request.rfind(kRestoreSettings) - begin);
  }
  return "";
}

bool had_no_lineage(const CheckpointHeader& header) {
  return header.lineage.id.launch == hash_bytes(header.run_id);
}

void take_score_from_name(CheckpointHeader& header, const FileName& name) {
  if (!had_no_lineage(header)) return;
  const std::optional<double> best = header.progress.best_saved_score;
  if (name.kind == FileName::Kind::best) header.score = best;
  if (name.kind != FileName::Kind::scored) return;
  const bool is_best = best && fmt::format("{:.3f}", *best) == fmt::format("{:.3f}", name.score);
  header.score = is_best ? *best : name.score;  // a name has only three decimals
}

}  // namespace weft
