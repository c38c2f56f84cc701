weft_add_layer(core activity.cpp file.cpp hash.cpp limits.cpp log.cpp resources.cpp text.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE PkgConfig::xxhash)
