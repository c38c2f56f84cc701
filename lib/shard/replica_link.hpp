#pragma once

#include <optional>

#include "kernels/wire_codec.hpp"
#include "shard/gradients.hpp"
#include "shard/sharded_model.hpp"
#include "shard/state_guard.hpp"

namespace weft {

// How replicas spare a slow link. Fields have the names of their flags; docs/slow-links.md has the defaults' reasons.
struct LinkOptions {
  WireFormat wire_format = WireFormat::fp32;
  int64_t local_updates = 0;  // between merges; 0 is none
  std::optional<int64_t> local_updates_after;
  double outer_lr = 1;
  double outer_momentum = 0.5;

  int64_t synchronous_updates() const {
    return local_updates_after.value_or(std::min<int64_t>(8 * local_updates, 200));
  }
};

// The buffers that the options for slow links need. With one group there are none.
struct LinkBuffers {
  LinkBuffers(const LinkOptions& options, const Slicing& slicing, const Backend& backend, Arena& arena);

  ReplicaSum sum;
  std::optional<ReplicaSum> host_sum;  // merges offloaded weights
  Tensor merged;                       // local updates: the weights after the last merge
  Tensor momentum;                     // and that of the outer optimizer
  int64_t period = 1;                  // updates from one sum to the next
};

// What the modes for slow links keep beside the model.
struct ReplicaState {
  struct Array {
    std::string name;
    Tensor local;              // fp32 or bf16
    Device* device = nullptr;  // null for a copy in host memory
    bool common = false;       // the same in all groups, so each file has it once
  };
  std::vector<Array> arrays;
  int64_t tokens = 0;  // this group's
};

// Decides what crosses between replicas, and when.
//
// Ordinarily each update's gradient does. With local updates (DiLoCo) that holds only for a synchronous start. From
// then on the replicas are *apart*: each follows its own gradient with its own Adam moments. At a merge, the mean of
// their changes, weighted by their tokens, is the gradient of an outer Nesterov step, and all go on from its result.
//
// Between merges the run's model is the same weighted mean of the replicas. Looking at it changes nothing, so a run
// does not depend on when it validates, saves or stops.
class ReplicaLink {
 public:
  struct Parts {
    LinkBuffers& buffers;
    ShardedModel& model;
    ShardedGradients& gradients;
    const ShardedOptimizer& optimizer;
    StateGuard& guard;
  };
  ReplicaLink(const LinkOptions& options, const Parts& parts, const Mesh& mesh, const Backend& backend);

  // Collective, before the first update. With offload, merges go from host to host and not through the device.
  void connect_hosts();

  // Starts from identical replicas with no error feedback.
  void reset();

  // Goes on from a saved state, which `fill` reads into the arrays that it is given. `was_apart` says whether that has
  // the replicas' own weights, and `number` is the next update's. If `fill` returns false, this is reset().
  void resume(bool was_apart, int64_t number, const std::function<bool(ReplicaState&)>& fill);

  // Has the guard take all that state() lists, but for the moments, as it is now. Its own changes it seals itself.
  void seal();

  // Returns the sum that the gradients of this update go through, or null if they stay in their group.
  const ReplicaSum* begin_update(int64_t number);

  // Collective, if the update was applied. Returns what all ranks sent between groups in it.
  int64_t end_update(int64_t number, int64_t group_tokens);

  bool apart() const { return apart_; }

  // Collective. Whether no replica has taken a step of its own since they were last the same.
  bool have_same_weights() const { return !apart_ || all_tokens() == 0; }

  // Replicas agree after every update whose number is a multiple of this.
  int64_t period() const { return apart_ ? options_.local_updates : 1; }

  // Whether this is the first update after which they agree, at or after a multiple of `interval`.
  bool comparison_is_due(int64_t number, int64_t interval) const {
    return mesh_.layout().groups() > 1 && interval > 0 && number % period() == 0 && number % interval < period();
  }

  // Collective. Until the next update, every replica's weights are the run's model.
  void show_model();

  // What a checkpoint needs besides that model. It is complete after show_model().
  ReplicaState state();

 private:
  bool is_local(int64_t number) const;
  ReplicaSum& merge_sum() const;
  void commit(ReplicaSum& sum);
  void go_apart();
  int64_t all_tokens() const;
  void sum_changes(int64_t all_tokens);
  void merge();

  LinkOptions options_;
  Parts parts_;
  const Mesh& mesh_;
  const Backend& backend_;
  Device& device_;                               // where the weights are
  std::unique_ptr<Collectives> host_transport_;  // for offloaded weights
  bool apart_ = false;
  int64_t tokens_ = 0;  // that this group has trained on since the last merge
  Tensor own_weights_;  // set aside while the model is shown
};

}  // namespace weft
