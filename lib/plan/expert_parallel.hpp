#pragma once

#include "plan/planner.hpp"

// What the plan knows of --expert-parallel.
namespace weft {

// The run's own value, if the model and the cluster's ranks allow it, and the others that are worth trying: 1, and the
// largest with which tokens stay inside a node.
std::vector<int> expert_sizes_to_try(const RunShape& run, const Cluster& cluster);

// Throws InputError unless the flag's value divides the experts and every shard group.
void check_expert_parallel(const RunShape& run, const Layout& layout);

}  // namespace weft
