#include "train/allocation.hpp"

#include "check/start_check.hpp"
#include "core/log.hpp"
#include "plan/advice.hpp"
#include "plan/checkpoint_index.hpp"
#include "plan/memory_plan.hpp"
#include "telemetry/summary.hpp"

namespace weft {

// Reducing once in an update changes the rounding, so a run goes on as it began unless a flag or the memory forbids it.
RunShape Allocation::with_traffic_settled(RunShape run) {
  SolverOptions& solver = run.options.solver;
  run.options.unit_size = plan_.unit_size;
  const bool matters = !solver.reproducible && reduces_repeatedly(run, mesh_.layout());
  const bool inherits = matters && !solver.reduce_once && reduced_once_;
  if (inherits) solver.reduce_once = reduced_once_;
  plan_ = planner_.plan(run, plan_.shard_size);
  if (inherits && plan_.reduces_once && !plan_.fits()) {
    log::warn("changed: there is no room for --reduce-every update, so the bits may differ from an unbroken run's");
    solver.reduce_once = false;
    plan_ = planner_.plan(run, plan_.shard_size);
  } else if (inherits) {
    log::info("the run keeps its --reduce-every {}", reduction_names().of(plan_.reduces_once));
  }
  if (matters) reduced_once_ = plan_.reduces_once;
  solver.keep_gathered = plan_.keeps_gathered;
  solver.reduce_once = plan_.reduces_once;
  return run;
}

// The solver is built twice: first on an arena that only counts, to see whether it fits.
Solver& Allocation::build_solver(const TrainingData& data, const Resume& resume, Saver* saver) {
  const LaunchDecision& launch = resume.decision();
  const int64_t batches_per_update = launch.header.progress.batches_per_update;
  const int64_t batches = std::min(batches_per_update, data.train().plan->size());
  RunShape run(options_, data);
  // Advice must start from the size of update that a checkpoint keeps, which the flags do not tell.
  DataOptions& asked = run.options.data;
  const bool differs = batches_per_update != first_batches_per_update(asked, world_.size());
  const bool goes_on = launch.source == LaunchDecision::Source::newest && !launch.has_new_requests;
  if (goes_on || differs) asked.batches_per_update = batches_per_update;
  reduced_once_ = resume.reduced_once();
  const SolverSetup setup = with_traffic_settled(run).setup(plan_.unit_size, batches, world_.size());
  Arena counter;
  SolverBuffers counted(setup, mesh_.layout(), mesh_.rank(), backend_, counter);
  backend_.collectives->connect_replicas(counted.model().slicing.teams());  // before free memory is measured
  exchanges_.emplace(mesh_, *backend_.collectives, setup.use.expert_parts);
  counted.model().model.exchange_tokens_through(exchanges_->for_model());
  log_setup(mesh_, backend_, counted.model().model, options_.backend.dtype);
  log_experts(data.model);
  if (const std::string inside = traffic_text(run, plan_); !inside.empty()) {
    log::info("inside a group, {}", inside);
  } else if (options_.solver.reduce_precision != DType::f32 || options_.solver.reduce_once) {
    log::info("--reduce-precision and --reduce-every have no effect in groups of one rank. See --shard-size.");
  }
  if (saver != nullptr) count_checkpoint_index(counter, counted.model().model.table());
  const int64_t copy_bytes = saver != nullptr ? saver->copy_bytes(counted) : 0;
  const bool copies = options_.may_save_in_background(launch.header.progress.updates) &&
                      plan_save_copy(counter, copy_bytes, *backend_.device, world_);
  if (copies) counter.take_on_host(Use::save_copy, DType::f32, ceil_div(copy_bytes, size_of(DType::f32)));
  planned_bytes_ = plan_memory(counter, plan_.nccl_bytes, *backend_.device, world_,
                               [&] { return RunAdvice(planner_, {}, run).cures(); });
  check_before_training(counted.model(), run.options, mesh_, backend_);  // in the memory that the arena will take
  arena_ = Arena(*backend_.device);
  world_.together([&] { solver_.emplace(setup, mesh_, backend_, arena_); });
  solver_->model().model.exchange_tokens_through(exchanges_->for_model());
  solver_->link().connect_hosts();
  solver_->optimizer().agree_on_matmuls(mesh_);
  world_.together([&] { solver_->model().model.prepare(); });
  if (copies) world_.together([&] { saver->work_in_background(copy_bytes, arena_); });
  return *solver_;
}

std::string Allocation::reduction() const {
  return reduced_once_ ? std::string(reduction_names().of(*reduced_once_)) : "";
}

}  // namespace weft
