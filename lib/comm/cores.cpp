#include "comm/cores.hpp"

#include <omp.h>
#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "core/log.hpp"
#include "core/resources.hpp"

namespace weft {
namespace {

cpu_set_t allowed_cpus() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  sched_getaffinity(0, sizeof cpus, &cpus);
  // With OMP_PLACES or OMP_PROC_BIND, OpenMP has already narrowed the main thread to the first place.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cpus);
  }
  return cpus;
}

// What the job could use if the launcher had not bound it. The kernel clips a request to the job's cpuset.
cpu_set_t unbound_cpus() {
  cpu_set_t cpus;
  std::thread([&] {
    CPU_ZERO(&cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    sched_getaffinity(0, sizeof cpus, &cpus);
  }).join();
  return cpus;
}

// 1 for each physical core in the set, at the index of its first hardware thread.
std::vector<int64_t> cores_of(const cpu_set_t& cpus) {
  std::vector<int64_t> cores(CPU_SETSIZE);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    std::ifstream siblings(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    int first = cpu;
    cores.at(siblings >> first && first < CPU_SETSIZE ? first : cpu) = 1;
  }
  return cores;
}

}  // namespace

int default_threads(const World& world) {
  const std::vector<int64_t> mine = cores_of(allowed_cpus());
  std::vector<int64_t> users = mine;
  world.node().all_reduce(std::span(users), Communicator::Op::sum);
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return omp_get_max_threads();

  double share = 0;
  for (size_t core = 0; core < mine.size(); ++core)
    share += mine[core] != 0 ? 1.0 / static_cast<double>(users[core]) : 0;
  const double quota = cpu_quota();
  const int threads = std::max(1, static_cast<int>(std::min(share, quota / world.node().size()) + 1e-6));

  if (world.is_root() && std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
    const auto bound = std::ssize(users) - std::ranges::count(users, 0);
    const auto present = std::min(static_cast<double>(std::ranges::count(cores_of(unbound_cpus()), 1)), quota);
    if (static_cast<double>(2 * bound) <= present) {
      log::warn(
          "the ranks on {} are bound to {} of its {:.0f} cores. To use the rest, give mpirun --bind-to none or "
          "--map-by slot:PE=N.",
          world.host_of(0), bound, present);
    }
  }
  return threads;
}

}  // namespace weft
