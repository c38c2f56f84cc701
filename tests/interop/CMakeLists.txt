weft_add_test(interop_test export_test.cpp hf_models_test.cpp start_and_end_test.cpp folder_files_test.cpp
              USES weft_test_program weft_interop)
weft_add_test(decoders_test decoders_test.cpp USES weft_test_program weft_interop)
weft_add_emulated_run(decoders_on_emulator decoders_test Decoder.*)
weft_add_test(hf_pairs_test hf_pairs_test.cpp USES weft_test_program weft_interop)
weft_add_emulated_run(hf_pairs_on_emulator hf_pairs_test Recorded/HfPair.*)
weft_add_test(peft_test peft_test.cpp USES weft_test_program weft_interop)
weft_add_emulated_run(peft_on_emulator peft_test Adapter.*)
