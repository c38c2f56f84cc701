weft_add_layer(checkpoint
  after_save.cpp checksum.cpp finder.cpp header.cpp lease.cpp reader.cpp retention.cpp safetensors.cpp save_folder.cpp
  weights_in.cpp writer.cpp
  flat_runs.cpp replica_state.cpp
  USES shard optim data
  PRIVATE nlohmann_json::nlohmann_json)
