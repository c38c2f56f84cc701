# MPI's settings for tests: any user, more ranks than cores, and no traffic beyond this host.
set(WEFT_TEST_ENVIRONMENT
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
  OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_odls_base_sigkill_timeout=0 UCX_TLS=self,sm OMP_WAIT_POLICY=passive
  WEFT_SOURCE_DIR=${PROJECT_SOURCE_DIR} WEFT_PROGRAM=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft
  WEFT_MPIEXEC=${MPIEXEC_EXECUTABLE})

# weft_add_test(NAME SOURCES... [OPTIMISED] [USES targets...] [RANKS counts...] [LABELS labels...] [TIMEOUT seconds]
#               [LOCK name])
#
# Builds a GoogleTest program. Without RANKS each case is a CTest test of its own. With RANKS the whole program runs
# under MPI, once at each count. Cases with the same LOCK run one at a time, and start first, so that
# other tests run beside that long chain. Most tests spend their time in Weft, so optimising them would only slow the
# build. OPTIMISED is for those that do much arithmetic themselves.
function(weft_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg OPTIMISED "TIMEOUT;LOCK" "USES;RANKS;LABELS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE ${arg_USES} weft_test_support)
  if(NOT arg_OPTIMISED)
    target_compile_options(${name} PRIVATE -O0 -U_FORTIFY_SOURCE)
  endif()
  if(arg_RANKS)
    target_link_libraries(${name} PRIVATE weft_test_mpi_main)
    foreach(ranks IN LISTS arg_RANKS)
      add_test(NAME ${name}.np${ranks} COMMAND ${MPIEXEC_EXECUTABLE} -np ${ranks} $<TARGET_FILE:${name}>)
      set_tests_properties(${name}.np${ranks} PROPERTIES
        TIMEOUT ${arg_TIMEOUT} LABELS "mpi;${arg_LABELS}" ENVIRONMENT "${WEFT_TEST_ENVIRONMENT}")
    endforeach()
  else()
    target_link_libraries(${name} PRIVATE GTest::gtest_main)
    gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES TEST_LIST ${name}_cases)
    # gtest_discover_tests cannot pass on properties that are lists.
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_properties.cmake)
    if(arg_LOCK)
      set(first "COST 1000")
    endif()
    file(WRITE ${script} "if(${name}_cases)
  set_tests_properties(\${${name}_cases} PROPERTIES
    TIMEOUT ${arg_TIMEOUT} LABELS [[${arg_LABELS}]] RESOURCE_LOCK [[${arg_LOCK}]] ${first}
    ENVIRONMENT [[${WEFT_TEST_ENVIRONMENT}]])
endif()\n")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
  endif()
endfunction()

# weft_add_emulated_run(NAME PROGRAM FILTER): in the emulated build, runs those cases of a test program on its GPU.
function(weft_add_emulated_run name program filter)
  if(emulated)
    add_test(NAME ${name} COMMAND ${program} --gtest_filter=${filter})
    set_tests_properties(${name} PROPERTIES
      TIMEOUT 900 LABELS emulated ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};WEFT_TEST_DEVICE=cuda")
  endif()
endfunction()

# weft_add_preload(NAME SOURCES...): a library that tests put in LD_PRELOAD.
function(weft_add_preload name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()
