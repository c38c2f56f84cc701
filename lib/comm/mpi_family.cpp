#include "comm/mpi_family.hpp"

#include <array>

#include "comm/mpi.hpp"

namespace weft {
namespace {

// MPI allows this call before MPI_Init.
std::string library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.data();
}

}  // namespace

bool is_open_mpi() {
#ifdef OPEN_MPI
  return true;
#else
  return false;
#endif
}

bool is_mpich_over_ucx() {
  return library_version().find("ch4:ucx") != std::string::npos;
}

bool aborts_on_wrong_host() {
#ifdef OPEN_MPI
  return OMPI_MAJOR_VERSION >= 5;
#else
  return is_mpich_over_ucx();
#endif
}

std::string srun_with_plugin() {
  return is_open_mpi() ? "srun --mpi=pmix" : "srun --mpi=pmi2";
}

}  // namespace weft
