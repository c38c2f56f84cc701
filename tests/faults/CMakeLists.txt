weft_add_preload(weft_test_injector file_calls.cpp injector.cpp)

# The time is for tests/soak.sh. Each launch has a limit of its own.
weft_add_test(sweep_test injections.cpp promises.cpp scenario.cpp sweep_test.cpp USES weft_test_saved_files TIMEOUT 14400)
target_compile_definitions(sweep_test PRIVATE WEFT_INJECTOR="$<TARGET_FILE:weft_test_injector>")
add_dependencies(sweep_test weft_test_injector)

weft_add_test(guards_test guards_test.cpp USES weft_test_program weft_interop)

# Its hooks are activity::tick(), Solver::seal_state() and StateCopy::take().
set(tick _ZN4weft8activity4tickEv)
set(seal _ZN4weft6Solver10seal_stateEl)
set(take _ZN4weft9StateCopy4takeERKNS_8RunStateEbRKNS_10StateGuardE)
weft_add_test(flips_test flips_test.cpp USES weft_app weft_test_saved_files RANKS 2 TIMEOUT 900)
target_compile_definitions(flips_test PRIVATE WEFT_TICK="${tick}" WEFT_SEAL="${seal}" WEFT_TAKE="${take}")
target_link_options(flips_test PRIVATE LINKER:--wrap=${tick},--wrap=${seal},--wrap=${take})
if(emulated)
  add_test(NAME flips_on_emulator COMMAND ${MPIEXEC_EXECUTABLE} -np 2 $<TARGET_FILE:flips_test>)
  set_tests_properties(flips_on_emulator PROPERTIES TIMEOUT 900 LABELS "mpi;emulated"
    ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};WEFT_TEST_DEVICE=cuda;WEFT_START_CHECK=0")
endif()
