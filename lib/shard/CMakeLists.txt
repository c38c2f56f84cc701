weft_add_layer(shard gradients.cpp host_access.cpp slicing.cpp weights.cpp USES model comm)
