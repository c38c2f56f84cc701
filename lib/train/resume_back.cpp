// The part of Resume that goes back behind the newest save.

#include "health/recorder.hpp"
#include "train/resume.hpp"

namespace weft {
namespace {

std::vector<Fault> recorded_faults() {
  std::vector<Fault> faults;
  for (const Incident& incident : known_record().incidents) {
    if (!incident.sound_update) continue;
    Fault& fault = faults.emplace_back();
    fault.sound = incident.descent.updates_before_reset + *incident.sound_update;
    for (const auto& [launch, saved_at] : incident.descent.saves) fault.lineage.earlier.push_back({launch, saved_at});
  }
  return faults;
}

}  // namespace

bool Resume::go_back() {
  if (!rewinds()) mesh_.world().together([&] { way_ = way_back_from(recorded_faults(), facts_, decision_); });
  if (!way_) return false;
  found_ = open_newest(&*way_);
  mesh_.world().together([&] {
    decision_ = decide_return(options_, facts_, *way_, found_ ? std::optional(found_->header) : std::nullopt);
  });
  if (decision_.source != LaunchDecision::Source::restore_file) return true;
  const CheckpointFinder::Opened restore = finder_.open(restore_file_);
  if (!restore.found) throw SharedError(restore.fault, true);
  found_ = restore.found;
  return true;
}

const CheckpointHeader* Resume::run_so_far() const {
  if (found_) return &found_->header;
  return way_ ? &way_->from : nullptr;
}

void Resume::record_descent() const {
  const Lineage& lineage = decision_.header.lineage;
  Descent descent{.updates_before_reset = decision_.header.progress.updates_before_reset};
  for (const SaveId id : lineage.earlier) descent.saves.emplace_back(id.launch, id.saved_at);
  if (!lineage.id.empty()) descent.saves.emplace_back(lineage.id.launch, lineage.id.saved_at);
  if (saver_ != nullptr) descent.saves.emplace_back(saver_->launch(), INT64_MAX);
  set_descent(std::move(descent));
}

}  // namespace weft
