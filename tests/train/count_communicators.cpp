// For LD_PRELOAD. Says, as MPI ends, how many communicators the rank has made and not freed.

#include <mpi.h>

#include <atomic>
#include <cstdio>

namespace {

std::atomic<int> left = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* made, MPI_Request* request) {
  ++left;
  return PMPI_Comm_idup(comm, made, request);
}

int MPI_Comm_split(MPI_Comm comm, int colour, int key, MPI_Comm* made) {
  if (colour != MPI_UNDEFINED) ++left;
  return PMPI_Comm_split(comm, colour, key, made);
}

int MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm* made) {
  ++left;
  return PMPI_Comm_split_type(comm, type, key, info, made);
}

int MPI_Comm_free(MPI_Comm* comm) {
  --left;
  return PMPI_Comm_free(comm);
}

int MPI_Finalize() {
  std::fprintf(stderr, "communicators left: %d\n", left.load());
  return PMPI_Finalize();
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
