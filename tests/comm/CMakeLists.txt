weft_add_test(layout_test layout_test.cpp USES weft_comm)
weft_add_test(collectives_test collectives_test.cpp RANKS 1 2 3 5)
weft_add_test(coded_sum_test coded_sum_test.cpp RANKS 2 3 5)
weft_add_test(huge_sizes_test huge_sizes_test.cpp RANKS 2)
weft_add_test(gpu_choice_test gpu_choice_test.cpp USES weft_comm)

# The same collectives on the fake NCCL, under each kind of schedule.
if(WEFT_CUDA_MODE STREQUAL "EMULATED")
  set(rank_counts 1 3 5 4)
  set(schedules latest latest earliest 7)
  foreach(ranks schedule IN ZIP_LISTS rank_counts schedules)
    set(name emulated_collectives.np${ranks}.${schedule})
    add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} -np ${ranks} $<TARGET_FILE:collectives_test>)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS "mpi;emulated"
      ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};WEFT_TEST_DEVICE=cuda;WEFT_EMULATOR_SCHEDULE=${schedule}")
    if(ranks GREATER 1)
      set(name emulated_coded_sum.np${ranks}.${schedule})
      add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} -np ${ranks} $<TARGET_FILE:coded_sum_test>)
      set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS "mpi;emulated"
        ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};WEFT_TEST_DEVICE=cuda;WEFT_EMULATOR_SCHEDULE=${schedule}")
    endif()
  endforeach()
endif()
