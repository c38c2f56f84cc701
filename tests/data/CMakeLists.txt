weft_add_test(data_test batch_plan_test.cpp corpus_test.cpp hdf5_test.cpp sample_reader_test.cpp tokenizer_test.cpp
  USES weft_data HDF5::HDF5 PkgConfig::pcre2)
weft_add_test(prep_test prep_formats_test.cpp prep_parallel_test.cpp prep_test.cpp
  USES weft_data PkgConfig::sentencepiece PkgConfig::zlib PkgConfig::zstd RANKS 1 2 3)
weft_add_test(data_bin_test data_bin_test.cpp USES weft_data)
weft_add_test(hf_tokenizer_test hf_tokenizer_test.cpp USES weft_data PkgConfig::pcre2 nlohmann_json::nlohmann_json)
weft_add_test(data_faults_test checksums_test.cpp file_faults.cpp lookup_test.cpp prep_faults_test.cpp
  USES weft_data HDF5::HDF5 ${CMAKE_DL_LIBS} RANKS 1 3)
