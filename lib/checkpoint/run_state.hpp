#pragma once

#include "checkpoint/replica_state.hpp"
#include "kernels/arena.hpp"

namespace weft {

// The arrays of one rank that a checkpoint takes.
struct RunState {
  std::vector<Tensor> arrays;  // local, in the order of checkpoint_format::array_names()
  Device* device = nullptr;    // that holds them; null for a copy in host memory
  ReplicaState replicas;
};

// Host memory for such a copy, which a thread can write while training changes the original.
class StateCopy {
 public:
  // Touches every page, so that the memory is there when it is needed, and the first copy is as quick as the others.
  StateCopy(int64_t bytes, Arena& arena);

  // Valid until the next call. A rank whose group writes no file leaves out the `arrays`.
  // The guard has just verified the state.
  RunState take(const RunState& state, bool with_arrays, const StateGuard& guard);

  // The names of the copies that differ from what the guard had verified, or nothing. Any thread may call it.
  std::string find_changes() const;

 private:
  Tensor room_;
  std::vector<std::pair<Tensor, StateGuard::Seal>> sealed_;
};

}  // namespace weft
