#pragma once

#include "plan/cluster.hpp"
#include "plan/memory_plan.hpp"
#include "plan/solver_buffers.hpp"
#include "run/training_data.hpp"

namespace weft {

// A training run, as far as its memory and traffic go.
struct RunShape {
  RunShape(TrainOptions run_options, ModelSpec spec, const BatchLimits& all_limits, int64_t most_tokens);
  RunShape(const TrainOptions& run_options, const TrainingData& data);

  // What the solver is built from, on `ranks` ranks that share `batches` micro-batches in an update.
  SolverSetup setup(UnitSize unit_size, int64_t batches, int ranks) const;

  // Micro-batches in an update on this many ranks. An update ends with its epoch.
  int64_t batches(int ranks) const;

  // Keeps the size of an epoch, and of an update that had `per_update` micro-batches, as they get `times` smaller.
  void cut_batches(int64_t per_update, double times);

  TrainOptions options;
  ModelSpec model;
  BatchLimits limits;                // of training and validation
  int64_t batch_tokens;              // the most that a training micro-batch has
  int64_t epoch_batches = 0;         // 0 without data
  std::optional<SearchPlan> search;  // for --eval-bleu
  int64_t choice_length = 0;         // for --valid-choices, which `limits` need not cover
  BatchWork work;
  bool packs_conversations = false;  // and then --max-tokens is set, if only to their default room
};

// Micro-batches in an update, for a run that starts on this many ranks.
int64_t first_batches_per_update(const DataOptions& data, int ranks);

Names<UnitSize> unit_size_names();
Names<Recompute> recompute_names();
Names<bool> reduction_names();  // by whether it is once in an update

// Whether some group has several ranks, and they several micro-batches each in an update.
bool reduces_repeatedly(const RunShape& run, const Layout& layout);

// What a run takes on one layout.
struct Footprint {
  std::string shard_size;
  Layout layout{{1}};
  UnitSize unit_size = UnitSize::block;
  bool keeps_gathered = false;
  bool reduces_once = false;

  RankMemory rank;         // the fullest
  int64_t host_bytes = 0;  // on the fullest node
  int64_t nccl_bytes = 0;  // on a GPU, at most
  int64_t gpu_room = 0;    // for a rank's buffers, beside CUDA and NCCL
  bool fits_device = true;
  bool fits_host = true;
  bool leaves_room = true;  // a tenth of each GPU's room, and of each node's memory
  int64_t copy_bytes = 0;   // on a node, for saving in the background; counted above only if there is room
  bool saves_in_background = false;

  int64_t parameters = 0;
  int64_t trained_parameters = 0;
  int64_t resident_elements = 0;  // these two are trained, and have the padding that all groups have
  int64_t block_elements = 0;
  int64_t frozen_elements_visited = 0;  // in one round
  int64_t block_elements_in_parts = 0;  // of those two, what --expert-parallel deals out
  int64_t frozen_elements_in_parts = 0;
  int64_t replica_bytes = 0;
  double flops_per_token = 0;
  double forward_flops_per_token = 0;
  int64_t exchanged_in_forward = 0;  // as Model has them
  int64_t exchanged_in_backward = 0;
  Workload workload;
  std::map<int, MuonCost> muon;  // by the size of a group

  bool fits() const { return fits_device && fits_host; }
};

// How often a group gathers weights and reduces gradients. Empty if all groups have one rank.
std::string traffic_text(const RunShape& run, const Footprint& footprint);

// Builds the trainer's own buffers on an arena that only counts, for any layout of a cluster.
class Planner {
 public:
  explicit Planner(Cluster cluster);

  const Cluster& cluster() const { return cluster_; }

  // The same on this many nodes like the first.
  Planner on_nodes(int64_t count) const;

  // As the run's flags say. What they leave to `auto` is the smallest shard size, and then the largest unit, that fits;
  // if none does, it is what needs the least memory. Where a tenth of it then stays free, groups keep their gathered
  // weights, and next their whole gradients. Throws InputError for a shard size that the cluster cannot have.
  Footprint plan(const RunShape& run) const { return plan(run, run.options.shard_size); }

  // With another --shard-size.
  Footprint plan(const RunShape& run, const std::string& shard_size) const;

  // The values of --shard-size whose groups lie within nodes or are made of whole nodes, from the smallest up. They
  // are those that the run's context and expert axes divide, or if there is none, `world`.
  std::vector<std::string> shard_sizes(const RunShape& run) const;

  // Where the hosts' memory is not known, offload is not taken to make room for several copies of the model on a node.
  bool may_overfill_hosts(const RunShape& run, const Layout& layout) const;

 private:
  Footprint smallest_that_fits(const RunShape& run) const;
  Footprint with_largest_units(const RunShape& run, const std::string& shard_size) const;
  Footprint with_least_traffic(RunShape run, Footprint footprint) const;
  Footprint count(const RunShape& run, const std::string& shard_size, UnitSize unit_size) const;

  Cluster cluster_;
  std::shared_ptr<std::array<Backend, 2>> backends_;  // without offload, and with it
};

// Collective, on a planner from survey(). Planner::plan(), with what it chose for `auto` logged.
Footprint choose_layout(const Planner& planner, const RunShape& run, const World& world);

}  // namespace weft
