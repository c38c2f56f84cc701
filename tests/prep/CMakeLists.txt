weft_add_test(prep_test prep_formats_test.cpp prep_parallel_test.cpp prep_test.cpp
  USES weft_batch weft_prep PkgConfig::sentencepiece PkgConfig::archive RANKS 1 2 3)
weft_add_test(prep_faults_test prep_faults_test.cpp USES weft_prep weft_test_file_faults RANKS 1 3)
weft_add_test(prep_inputs_test parquet_test.cpp pipes_test.cpp USES weft_test_program)
target_compile_definitions(prep_inputs_test PRIVATE WEFT_HAS_PARQUET=$<TARGET_EXISTS:weft-parquet>)
