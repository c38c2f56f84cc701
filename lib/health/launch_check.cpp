#include "health/launch_check.hpp"

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "comm/mpi_family.hpp"
#include "comm/world.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/interfaces.hpp"

namespace weft {
namespace {

long variable(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtol(text, nullptr, 10) : otherwise;
}

void check_torchrun(int ranks) {
  if (const long size = variable("WORLD_SIZE", 1); size > ranks) {
    throw InputError(
        "WORLD_SIZE is {0}, as torchrun sets it, but the size of the MPI job is {1}. Start Weft with: mpirun -np {0} "
        "weft ... (or unset WORLD_SIZE).",
        size, ranks);
  }
}

[[noreturn]] void refuse_srun(long tasks) {
  throw InputError(
      "srun started {} tasks that MPI cannot join into one job. Use {}, or mpirun inside the batch script.", tasks,
      srun_with_plugin());
}

// Most builds of Open MPI fail at this with a page of advice for administrators, but some work.
void warn_of_pmi2() {
  if (!is_open_mpi() || !under_srun() || variable("PMI_RANK", -1) != 0 || variable("PMIX_RANK", -1) >= 0) return;
  log::alert("srun uses PMI-2, which few builds of Open MPI speak. If MPI fails to start, use srun --mpi=pmix.");
}

bool launched_on_several_hosts() {
  if (under_srun()) return variable("SLURM_STEP_NUM_NODES", 1) > 1;
  return is_open_mpi() ? variable("OMPI_COMM_WORLD_SIZE", 1) > variable("OMPI_COMM_WORLD_LOCAL_SIZE", 1)
                       : variable("PMI_SIZE", 1) > variable("MPI_LOCALNRANKS", 1);
}

// Some MPIs end the job inside MPI_Init or at its first message, before the watchdog could name the cause.
void warn_of_bridges() {
  if (!launched_on_several_hosts() || !is_first_process() || !aborts_on_wrong_host() || network_is_chosen()) return;
  const std::vector<std::string> bridges = local_bridges(network_interfaces());
  if (bridges.empty()) return;
  log::alert(fmt::format("MPI may fail to start if another host has the same address as {} here. {}",
                         join(bridges, " or "), how_to_exclude(bridges)));
}

void warn_of_idle_pbs_hosts(const World& world) {
  const char* path = std::getenv("PBS_NODEFILE");
  if (path == nullptr || !world.is_root() || world.size() == 1 || world.node_count() > 1) return;
  std::ifstream file(path);
  const std::set<std::string> hosts{std::istream_iterator<std::string>(file), {}};
  if (hosts.size() < 2) return;
  log::alert(fmt::format(
      "PBS gave this job {} hosts, but all its ranks are on {}. This MPI does not read PBS_NODEFILE: use jobs/pbs.sh, "
      "or give mpirun --hostfile $PBS_NODEFILE.",
      hosts.size(), world.host_of(0)));
}

}  // namespace

bool is_first_process() {
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "RANK", "SLURM_PROCID"}) {
    if (const long rank = variable(name, -1); rank >= 0) return rank == 0;
  }
  return true;
}

void check_launch() {
  if (has_launcher()) {
    warn_of_pmi2();
    warn_of_bridges();
    return;
  }
  if (const long tasks = variable("SLURM_STEP_NUM_TASKS", 1); tasks > 1) refuse_srun(tasks);
  check_torchrun(1);
}

void check_launch(const World& world) {
  world.together([&] {
    if (const long tasks = variable("SLURM_STEP_NUM_TASKS", 1); under_srun() && tasks > world.size())
      refuse_srun(tasks);
    for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
      if (variable(name, 1) <= world.size()) continue;
      throw InputError(
          "the launcher started {} ranks, but each would train alone, since it belongs to another MPI than Weft was "
          "built with, which `weft --version` names. Use weft-mpirun, that MPI's mpirun, or {}.",
          variable(name, 1), srun_with_plugin());
    }
    check_torchrun(world.size());
  });
  warn_of_idle_pbs_hosts(world);
}

}  // namespace weft
