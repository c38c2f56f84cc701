#pragma once

#include "plan/planner.hpp"
#include "shard/axis_exchange.hpp"
#include "train/resume.hpp"
#include "train/saver.hpp"
#include "train/solver.hpp"

namespace weft {

// A launch's solver and its memory: settles what the plan left open, sees that it fits, and allocates it.
class Allocation {
 public:
  Allocation(const TrainOptions& options, const Planner& planner, Footprint& plan, const Mesh& mesh,
             const Backend& backend)
      : options_(options), planner_(planner), plan_(plan), mesh_(mesh), world_(mesh.world()), backend_(backend) {}

  // Collective, and once, when the back end is open. It updates the plan. The saver is absent with --no-save.
  Solver& build_solver(const TrainingData& data, const Resume& resume, Saver* saver);

  const Arena& arena() const { return arena_; }
  int64_t planned_bytes() const { return planned_bytes_; }

  // The value of --reduce-every that the run must keep, or empty while that has not mattered.
  std::string reduction() const;

 private:
  RunShape with_traffic_settled(RunShape run);

  const TrainOptions& options_;
  const Planner& planner_;
  Footprint& plan_;
  const Mesh& mesh_;
  const World& world_;
  const Backend& backend_;
  std::optional<MeshExchanges> exchanges_;
  Arena arena_;
  std::optional<Solver> solver_;
  std::optional<bool> reduced_once_;  // as Resume has it, and then with this launch
  int64_t planned_bytes_ = 0;
};

}  // namespace weft
