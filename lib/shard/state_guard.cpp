#include "shard/state_guard.hpp"

#include "core/text.hpp"
#include "health/recorder.hpp"

namespace weft {
namespace {

// In the order of StateChecksums::Array.
constexpr std::array kNames{StateGuard::kWeights, "first moment", "second moment", "working weights"};

}  // namespace

StateGuard::StateGuard(const ShardedModel& model, const ShardedOptimizer& optimizer, const Backend& backend,
                       Arena& arena)
    : model_(model),
      optimizer_(optimizer),
      backend_(backend),
      on_device_(*backend.device, arena.take(Use::scratch, DType::i64, 1, Seals::kJournalSize),
                 arena.take(Use::scratch, DType::i64, 1, Seals::kJournalSize, Memory::pinned)) {
  const auto take = [&] { return arena.take_on_host(Use::scratch, DType::i64, Seals::kJournalSize); };
  if (backend.offloads()) on_host_.emplace(*backend.host, take(), take());
}

void StateGuard::seal_model() {
  seal_weights();
  for (const auto array : {StateChecksums::first_moment, StateChecksums::second_moment})
    state().seal(kNames.at(array), optimizer_.state().at(array - 1).values, optimizer_.stepped(array));
  if (model_.frozen) state().seal("frozen weights", model_.frozen->weights.master());
}

void StateGuard::seal_weights() {
  const std::vector<Range> stepped = optimizer_.stepped(StateChecksums::weights);
  state().seal(kNames[StateChecksums::weights], model_.weights.master(), stepped);
  state().seal(kNames[StateChecksums::working_weights], model_.weights.working_copy(), stepped);
}

void StateGuard::check_weights() {
  state().check(kNames[StateChecksums::weights]);
  state().check(kNames[StateChecksums::working_weights]);
}

Tensor StateGuard::step_checksums() {
  return state().step(kNames);
}

void StateGuard::fetch() {
  on_device_.fetch();
}

std::string StateGuard::judge() {
  on_device_.judge();
  std::vector<std::string> names(on_device_.changed().begin(), on_device_.changed().end());
  if (on_host_) {
    on_host_->settle();
    names.insert(names.end(), on_host_->changed().begin(), on_host_->changed().end());
  }
  return join(names, " and ");
}

std::string StateGuard::find_changes() {
  on_device_.check_all();
  if (on_host_) on_host_->check_all();
  on_device_.settle();
  return judge();
}

void StateGuard::verify(const World& world) {
  if (const std::optional<Incident> incident = incident_of_changes(find_changes(), update_, world))
    end_for_fault(*incident, world);
}

StateGuard::Seal StateGuard::seal_of(ConstTensor values) const {
  const Seals::Named* array = on_device_.find(values);
  if (array == nullptr && on_host_) array = on_host_->find(values);
  if (array == nullptr) throw Error("an array that a checkpoint takes has no checksum");
  return {array->first, array->second.whole};
}

std::optional<Incident> incident_of_changes(const std::string& own_changes, int64_t update, const World& world) {
  if (!world.all().any(!own_changes.empty())) return std::nullopt;
  Incident incident{.kind = Incident::Kind::changed_state, .update = update};
  std::vector<std::string> findings;
  const std::vector<std::string> changes = world.all().all_gather(own_changes);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (changes[rank].empty()) continue;
    incident.ranks.push_back(rank);
    findings.push_back(fmt::format("the {} of {}", changes[rank], world.name_of(rank)));
  }
  incident.cause = fmt::format(
      "{} changed in memory, by update {}. No checkpoint has the change, so run the same command again, and test "
      "the memory of that host and its GPUs.",
      join(findings, " and "), update);
  return incident;
}

}  // namespace weft
