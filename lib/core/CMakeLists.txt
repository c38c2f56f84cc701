weft_add_layer(core activity.cpp file.cpp folder.cpp hash.cpp io_error.cpp limits.cpp lines.cpp log.cpp output.cpp
  resources.cpp sinks.cpp text.cpp utf8.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE PkgConfig::utf8proc PkgConfig::xxhash)
