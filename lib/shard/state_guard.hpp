#pragma once

#include <optional>

#include "comm/world.hpp"
#include "shard/seals.hpp"
#include "shard/sharded_optimizer.hpp"

namespace weft {

struct Incident;

// Notices when a rank's state changes in memory, as by a flipped bit.
//
// Whatever changes an array rightly seals it with a checksum. The optimizer checks what it reads and seals what it
// writes, in its own pass, and all ranks hear of a change in the next update's all-reduce. verify() reads everything,
// frozen weights too, and comes before anything that cannot be taken back.
class StateGuard {
 public:
  static constexpr const char* kWeights = "weights";  // the master weights' name

  StateGuard(const ShardedModel& model, const ShardedOptimizer& optimizer, const Backend& backend, Arena& arena);

  // After a load or a reset. The second is for the master weights and their working copy alone.
  void seal_model();
  void seal_weights();
  void check_weights();

  // For the arrays of others.
  Seals& seals_on(const Device& device) { return &device == backend_.host.get() ? *on_host_ : on_device_; }

  // The update that messages name.
  void set_update(int64_t number) { update_ = number; }

  // What ShardedOptimizer::step() is to be given.
  Tensor step_checksums();

  // Just before a wait for the device, and just after it. Returns the names of what has changed, or nothing.
  void fetch();
  std::string judge();

  // The same for all the state as it is now. It waits for the device.
  std::string find_changes();

  // Collective. Ends the job with a FaultError if any rank's state has changed.
  void verify(const World& world);

  // Of one of the arrays, just after verify().
  struct Seal {
    std::string name;
    uint64_t checksum = 0;
  };
  Seal seal_of(ConstTensor values) const;

 private:
  Seals& state() { return on_host_ ? *on_host_ : on_device_; }

  const ShardedModel& model_;
  const ShardedOptimizer& optimizer_;
  const Backend& backend_;
  Seals on_device_;
  std::optional<Seals> on_host_;  // with offload
  int64_t update_ = 0;
};

// Collective. Each rank gives the names of what it has found changed. Nothing if none has.
std::optional<Incident> incident_of_changes(const std::string& own_changes, int64_t update, const World& world);

}  // namespace weft
