weft_add_layer(model
  archs.cpp device_batch.cpp embedding.cpp head.cpp initial_weights.cpp model.cpp parameters.cpp sublayer.cpp
  USES kernels data)
