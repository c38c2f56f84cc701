weft_add_layer(shard gradient_sum.cpp gradients.cpp host_access.cpp replica_sum.cpp slicing.cpp weights.cpp USES model comm)
