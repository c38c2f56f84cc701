weft_add_layer(comm
  backend.cpp communicator.cpp cores.cpp layout.cpp mesh.cpp mpi_collectives.cpp mpi_lane.cpp world.cpp
  USES kernels
  PUBLIC MPI::MPI_CXX
  PRIVATE OpenMP::OpenMP_CXX)
