#pragma once

#include <string>

namespace weft {

// Whether Weft was built with Open MPI. Any other MPI is taken for one of MPICH's family, such as Intel's or Cray's.
bool is_open_mpi();

// Whether it is an MPICH that sends through UCX.
bool is_mpich_over_ucx();

// Whether it may end the job at once when a connection reaches the wrong host, where other MPIs hang.
bool aborts_on_wrong_host();

// The start of an srun line whose ranks this MPI can join: "srun --mpi=pmix".
std::string srun_with_plugin();

}  // namespace weft
