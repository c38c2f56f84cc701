#pragma once

#include "plan/planner.hpp"

// What the plan knows of --expert-parallel.
namespace weft {

// Throws InputError unless the flag's value divides the experts and every shard group.
void check_expert_parallel(const RunShape& run, const Layout& layout);

}  // namespace weft
