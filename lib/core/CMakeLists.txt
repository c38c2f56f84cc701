weft_add_layer(core activity.cpp file.cpp hash.cpp log.cpp text.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE PkgConfig::xxhash)
