#pragma once

#include <optional>

#include "shard/sharded_model.hpp"
#include "shard/sharded_muon.hpp"

namespace weft {

ParameterGroup group_of(const Parameter& parameter);

// The optimizer on one rank's slices. Checkpoints, offload, slow links and the plan know its state only as a list of
// named arrays.
class ShardedOptimizer {
 public:
  struct Array {
    const char* name;
    Tensor values;
  };

  // Throws InputError if the options name what the model does not train.
  ShardedOptimizer(OptimizerOptions options, ShardedModel& model, const ShardedGradients& gradients,
                   const Backend& backend, Arena& arena);

  const std::vector<Array>& state() const { return state_; }
  MuonCost muon_cost() const { return muon_ ? muon_->cost() : MuonCost{}; }

  // Collective, before the first step.
  void agree_on_matmuls(const Mesh& mesh) {
    if (muon_) muon_->agree_on_matmuls(mesh);
  }

  void reset();

  // Collective for the group, once the gradient is complete and the device has been synchronised. It adds to
  // `checksums`, which are StateChecksums::sums by local positions.
  void step(const OptimizerStep& update, Tensor checksums);

  // The local ranges of an array that each step passes over.
  std::vector<Range> stepped(StateChecksums::Array array) const;

 private:
  // A local range for one call of Adam. It spans several parameters only if the state is fp32, which needs no key.
  struct AdamRange {
    Range local;
    GroupRates rates;
    const Parameter* parameter;
    int64_t first;  // in the parameter
  };

  bool is_for_muon(const Parameter& parameter) const;
  void list_adam_ranges();

  OptimizerOptions options_;
  ShardedModel& model_;
  const ShardedGradients& gradients_;
  Device& device_;  // that holds the state
  std::vector<Array> state_;
  std::vector<AdamRange> adam_ranges_;
  std::optional<ShardedMuon> muon_;
};

}  // namespace weft
