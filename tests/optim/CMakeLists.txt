weft_add_test(optim_test optim_test.cpp USES weft_optim)
weft_add_test(newton_schulz_test newton_schulz_test.cpp OPTIMISED USES weft_shard)
weft_add_test(muon_test muon_test.cpp USES weft_test_program weft_hdf5 nlohmann_json::nlohmann_json)
weft_add_emulated_run(muon_on_emulator muon_test MuonOnDevice.*)
