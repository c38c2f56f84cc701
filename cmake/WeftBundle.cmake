# The target `bundle`: what jobs/gpu-check.sh needs, packed for a GPU machine that lacks MPI and HDF5.

set(programs weft collectives_test cuda_ops_test gpu_kernel_bench)
list(TRANSFORM programs REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
add_custom_target(bundle
  COMMAND ${PROJECT_SOURCE_DIR}/cmake/pack-bundle.sh
    ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/weft-bundle.tar.xz ${files}
  VERBATIM)
add_dependencies(bundle ${programs})
