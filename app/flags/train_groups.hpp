#pragma once

#include "app/flags/flags.hpp"
#include "run/options.hpp"

// The groups of `weft train`'s flags that have a file of their own.
namespace weft {

// The flags of the optimizer. The check settles the default that depends on it.
void declare_optimizer(Flags& flags, SolverOptions& solver);
void check_optimizer(Flags& flags, OptimizerOptions& optimizer);

// The flags of the learning rate. The check notes those that the schedule does not use.
void declare_schedule(Flags& flags, ScheduleOptions& schedule);
void check_schedule(Flags& flags, TrainOptions& options);

// The flags of LoRA, and --freeze.
void declare_tuning(Flags& flags, TuningOptions& tuning);

// The flags for slow links between replicas.
void declare_link(Flags& flags, LinkOptions& link);
void check_link(Flags& flags, const TrainOptions& options);

// The flags of a training run that say where its state is kept.
struct MemoryFlags {
  std::string ddp_backend = "fully_sharded";

  // Adds to the section that is open.
  void declare(Flags& flags, TrainOptions& options);
  void check(Flags& flags, const SolverOptions& solver) const;
};

}  // namespace weft
