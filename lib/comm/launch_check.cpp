#include "comm/launch_check.hpp"

#include <cstdlib>

#include "comm/world.hpp"

namespace weft {
namespace {

long variable(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtol(text, nullptr, 10) : otherwise;
}

}  // namespace

bool is_first_process() {
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "RANK", "SLURM_PROCID"}) {
    if (const long rank = variable(name, -1); rank >= 0) return rank == 0;
  }
  return true;
}

void check_launch() {
  if (has_launcher()) return;
  if (const long tasks = variable("SLURM_STEP_NUM_TASKS", 1); tasks > 1) {
    throw InputError(
        "srun started {} tasks that MPI cannot join into one job. Use srun --mpi=pmix, or mpirun inside "
        "the batch script.",
        tasks);
  }
  if (const long size = variable("WORLD_SIZE", 1); size > 1) {
    throw InputError(
        "WORLD_SIZE is {0}, as torchrun sets it, but MPI sees one rank. Start Weft with: mpirun -np {0} "
        "weft ... (or unset WORLD_SIZE to run alone).",
        size);
  }
}

}  // namespace weft
