weft_add_layer(checkpoint
  after_save.cpp checksum.cpp finder.cpp header.cpp lease.cpp reader.cpp retention.cpp safetensors.cpp save_folder.cpp
  weights_in.cpp writer.cpp
  flat_runs.cpp replica_state.cpp
  description.cpp export_fairseq.cpp export_hf.cpp hf_config.cpp hf_folder.cpp safetensors_writer.cpp staged_folder.cpp
  tensor_files.cpp tensor_place.cpp weights_out.cpp
  USES shard optim data
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
