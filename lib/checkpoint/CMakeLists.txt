weft_add_layer(checkpoint
  checked_files.cpp checksum.cpp flat_runs.cpp header.cpp migration.cpp reader.cpp replica_state.cpp run_state.cpp writer.cpp
  after_save.cpp catalog.cpp file_names.cpp finder.cpp keeper.cpp lease.cpp retention.cpp save_folder.cpp
  save_record.cpp verify.cpp
  safetensors.cpp weights_in.cpp
  description.cpp export_fairseq.cpp export_hf.cpp hf_config.cpp hf_folder.cpp safetensors_writer.cpp staged_folder.cpp
  tensor_files.cpp tensor_place.cpp weights_out.cpp
  USES shard optim data
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
