weft_add_layer(data
  hdf5.cpp hdf5_attributes.cpp hdf5_datasets.cpp
  byte_pairs.cpp dictionary.cpp gpt2_tokenizer.cpp hf_description.cpp hf_tokenizer.cpp sentencepiece.cpp
  stored_tokenizer.cpp string_table.cpp tokenizer.cpp tokenizer_options.cpp unicode.cpp
  corpus.cpp data_folders.cpp indexed_dataset.cpp lookup.cpp parallel_corpus.cpp stored_corpus.cpp
  token_column.cpp token_file.cpp token_file_reader.cpp
  block_writer.cpp token_file_writer.cpp
  chunk_list.cpp chunk_pool.cpp destination.cpp foreign_splits.cpp json_lines.cpp prep.cpp prep_from.cpp
  prep_options.cpp prep_texts.cpp text_encoder.cpp text_source.cpp unpack.cpp word_count.cpp
  hf_listing.cpp hf_sentencepiece.cpp hf_settings.cpp model_tokenizer.cpp special_tokens.cpp tokenizer_match.cpp
  context_plan.cpp document_kind.cpp sample_reader.cpp
  batch_feed.cpp batch_plan.cpp batching.cpp translation_plan.cpp
  USES comm
  PRIVATE HDF5::HDF5 PkgConfig::sentencepiece PkgConfig::zlib PkgConfig::zstd nlohmann_json::nlohmann_json)
