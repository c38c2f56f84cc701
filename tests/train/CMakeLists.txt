weft_add_test(train_test reference_test.cpp soak_test.cpp USES weft_test_program weft_interop TIMEOUT 900)
weft_add_test(translation_test translation_test.cpp USES weft_test_program HDF5::HDF5 TIMEOUT 900)
weft_add_emulated_run(translation_on_emulator translation_test TranslationOnDevice.*)
weft_add_test(multilingual_test multilingual_test.cpp USES weft_test_program weft_interop)
weft_add_emulated_run(multilingual_on_emulator multilingual_test MultilingualOnDevice.*)
weft_add_test(tuning_test tuning_test.cpp USES weft_test_program weft_hdf5 TIMEOUT 900)
weft_add_emulated_run(tuning_on_emulator tuning_test TuningOnDevice.*)
weft_add_test(conversations_test conversations_test.cpp USES weft_test_program weft_hdf5 TIMEOUT 900)
weft_add_emulated_run(conversations_on_emulator conversations_test ConversationsOn*)
weft_add_test(mixing_test mixing_test.cpp USES weft_test_program weft_hdf5)
weft_add_emulated_run(mixing_on_emulator mixing_test MixingOnDevice.*)
weft_add_test(z_loss_test z_loss_test.cpp USES weft_test_program)
weft_add_emulated_run(z_loss_on_emulator z_loss_test ZLoss.*)
if(emulated)
  weft_add_test(emulated_gpu_test emulated_gpu_test.cpp gpu_traffic_test.cpp USES weft_test_program
    LABELS emulated TIMEOUT 900)

  # GPT-2's depth and Llama 3's proportions, in narrow models.
  set(traffic python3 ${PROJECT_SOURCE_DIR}/tests/bench/gpu_traffic.py --weft $<TARGET_FILE:weft> --width 128 --heads 4)
  add_test(NAME gpu_traffic.gpt2_launches COMMAND ${traffic} --vocabulary 1029 --batch-size 1 --most-launches 1.25)
  add_test(NAME gpu_traffic.llama_bytes COMMAND ${traffic} --model llama3-8b --ranks 1 --kv-heads 1 --ffn-width 448
    --vocabulary 4008 --length 2048 --most-bytes 1.05)
  set_tests_properties(gpu_traffic.gpt2_launches gpu_traffic.llama_bytes PROPERTIES LABELS emulated TIMEOUT 300)
endif()
