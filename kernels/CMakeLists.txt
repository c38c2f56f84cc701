weft_add_layer(kernels arena.cpp gpu_sizes.cpp samples.cpp self_check.cpp USES core)
add_subdirectory(cpu)
