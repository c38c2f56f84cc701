weft_add_layer(kernels arena.cpp samples.cpp self_check.cpp USES core)
add_subdirectory(cpu)
