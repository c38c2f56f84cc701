#include "built_with.hpp"

#include <H5public.h>
#include <fmt/format.h>
#include <mpi.h>
#include <oneapi/dnnl/dnnl_version.h>

namespace weft {
namespace {

std::string mpi_name() {
#if defined(OMPI_MAJOR_VERSION)
  return fmt::format("Open MPI {}.{}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
#elif defined(I_MPI_VERSION)
  return "Intel MPI " I_MPI_VERSION;
#elif defined(MPICH_VERSION)
  return "MPICH " MPICH_VERSION;
#else
  return fmt::format("MPI {}.{}", MPI_VERSION, MPI_SUBVERSION);
#endif
}

}  // namespace

std::string built_with() {
  return fmt::format("{}, HDF5 {}.{}.{}, oneDNN {}.{}.{}, {}", mpi_name(), H5_VERS_MAJOR, H5_VERS_MINOR,
                     H5_VERS_RELEASE, DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR, DNNL_VERSION_PATCH, WEFT_CUDA_NAME);
}

}  // namespace weft
