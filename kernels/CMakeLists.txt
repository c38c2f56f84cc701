weft_add_layer(kernels arena.cpp samples.cpp USES core)
add_subdirectory(cpu)
