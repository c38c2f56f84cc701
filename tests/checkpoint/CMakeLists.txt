weft_add_test(checkpoint_test checkpoint_test.cpp USES weft_interop)
weft_add_test(saving_test background_saves_test.cpp save_folder_test.cpp saving_test.cpp
  USES weft_test_program weft_interop TIMEOUT 900)
weft_add_emulated_run(background_saves_on_emulator saving_test BackgroundOnDevice.*)
weft_add_test(formats_test crafted_files_test.cpp formats_test.cpp USES weft_test_saved_files weft_run HDF5::HDF5)
