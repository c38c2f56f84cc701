weft_add_layer(model
  archs.cpp config.cpp device_batch.cpp embedding.cpp head.cpp initial_weights.cpp model.cpp parameters.cpp
  position_table.cpp stack.cpp sublayer.cpp sublayer_parameters.cpp
  USES kernels data)
