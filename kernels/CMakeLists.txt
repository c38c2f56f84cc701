weft_add_layer(kernels arena.cpp USES core)
add_subdirectory(cpu)
