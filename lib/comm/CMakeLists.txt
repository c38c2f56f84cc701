weft_add_layer(comm communicator.cpp layout.cpp mesh.cpp world.cpp
  USES kernels
  PUBLIC MPI::MPI_CXX)
