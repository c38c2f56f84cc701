weft_add_test(tokenize_test damaged_models_test.cpp hf_tokenizer_test.cpp steps_test.cpp tokenizer_test.cpp
  USES weft_prep PkgConfig::pcre2 nlohmann_json::nlohmann_json)
