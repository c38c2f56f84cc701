# One suite for every device. A program links it with a source that defines open_test_device().
add_library(weft_op_suite OBJECT attention_test.cpp checksum_test.cpp embedding_ops_test.cpp expert_ops_test.cpp
  flat_ops_test.cpp harness.cpp linear_test.cpp llama_ops_test.cpp loss_ops_test.cpp muon_ops_test.cpp norm_ops_test.cpp
  rounding_test.cpp top_tokens_test.cpp)
target_include_directories(weft_op_suite PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft_op_suite PUBLIC weft_kernels GTest::gtest)

add_executable(cpu_ops_test cpu_device_test.cpp cpu_test_device.cpp scalar_test.cpp)
set_target_properties(cpu_ops_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(cpu_ops_test PRIVATE weft_op_suite PkgConfig::hwy OpenMP::OpenMP_CXX GTest::gtest_main)

# The whole program is one test in each setting.
function(weft_add_cpu_ops_test setting)
  add_test(NAME cpu_ops.${setting} COMMAND cpu_ops_test --gtest_brief=1)
  set_tests_properties(cpu_ops.${setting} PROPERTIES TIMEOUT 600 ENVIRONMENT "OMP_WAIT_POLICY=passive;${ARGN}")
endfunction()
weft_add_cpu_ops_test(one_thread)
weft_add_cpu_ops_test(packed WEFT_TEST_THREADS=2 WEFT_CPU_PRODUCTS=packed)
weft_add_cpu_ops_test(paired_on_avx2 WEFT_TEST_THREADS=3 WEFT_TEST_SIMD=avx2 WEFT_CPU_PRODUCTS=paired)
weft_add_cpu_ops_test(three_threads WEFT_TEST_THREADS=3 WEFT_CPU_PRODUCTS=onednn)
weft_add_cpu_ops_test(avx2 WEFT_TEST_THREADS=4 WEFT_TEST_SIMD=avx2 DNNL_MAX_CPU_ISA=AVX2)
weft_add_cpu_ops_test(baseline WEFT_TEST_THREADS=2 WEFT_TEST_SIMD=baseline)
weft_add_cpu_ops_test(large_node WEFT_TEST_THREADS=64 GTEST_FILTER=Attention.*:MuonOps.*)
weft_add_test(cpu_tasks_test cpu_tasks_test.cpp USES weft_kernels)

if(WEFT_CUDA_MODE STREQUAL "ON")
  add_executable(cuda_ops_test cuda_test_device.cpp)
  set_target_properties(cuda_ops_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(cuda_ops_test PRIVATE weft_op_suite weft_cuda GTest::gtest_main)
  add_test(NAME cuda_ops COMMAND cuda_ops_test)
  set_tests_properties(cuda_ops PROPERTIES TIMEOUT 600 LABELS gpu SKIP_REGULAR_EXPRESSION "needs a GPU: ")

  get_property(lazy_libraries GLOBAL PROPERTY WEFT_LAZY_LIBRARIES)
  list(TRANSFORM lazy_libraries REPLACE ".+" "$<LINK_LIBRARY:WHOLE_ARCHIVE,\\0>")
  weft_add_test(lazy_library_test lazy_library_test.cpp USES ${lazy_libraries} weft::cudart)

  if(TARGET weft::cudnn AND CUDNN_FRONTEND_INCLUDE_DIR)
    weft_add_test(cudnn_link_test cudnn_link_test.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn_attention.cpp
      USES weft_lazy weft::cudart weft::cudnn weft::nvrtc)
    target_compile_definitions(cudnn_link_test PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
    target_include_directories(cudnn_link_test SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
    target_compile_options(cudnn_link_test PRIVATE -O0 -g0)
  endif()
elseif(WEFT_CUDA_MODE STREQUAL "EMULATED")
  add_executable(emulated_ops_test emulated_test_device.cpp)
  set_target_properties(emulated_ops_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(emulated_ops_test PRIVATE weft_op_suite weft_cuda weft_emulated_cuda)

  function(weft_add_emulated_ops_test setting filter orders)
    add_test(NAME emulated_ops.${setting}
      COMMAND emulated_ops_test --gtest_brief=1 --gtest_filter=${filter} --gtest_repeat=${orders})
    set_tests_properties(emulated_ops.${setting} PROPERTIES TIMEOUT 600 LABELS emulated ENVIRONMENT "${ARGN}")
  endfunction()
  weft_add_emulated_ops_test(sm_90 * 3)
  # Turing has the least shared memory, and shares wmma with Volta. The fake cuBLASLt has no bf16 there.
  weft_add_emulated_ops_test(sm_75 Attention.* 2 WEFT_EMULATOR_CAPABILITY=75)
  weft_add_emulated_ops_test(no_epilogues Linear.* 1 WEFT_EMULATOR_CUBLAS=no-epilogues)
  weft_add_emulated_ops_test(no_algorithms Linear.*:MuonOps.* 2 WEFT_EMULATOR_CUBLAS=no-algorithms)
endif()

weft_add_test(wire_codec_test wire_codec_test.cpp OPTIMISED USES weft_kernels PkgConfig::hwy)
if(WEFT_CUDA_MODE STREQUAL "ON")
  weft_add_test(wire_codec_cuda_test wire_codec_cuda_test.cpp OPTIMISED USES weft_cuda weft::cudart LABELS gpu)
elseif(WEFT_CUDA_MODE STREQUAL "EMULATED")
  weft_add_test(wire_codec_cuda_test wire_codec_cuda_test.cpp OPTIMISED USES weft_cuda weft::cudart LABELS emulated)
endif()
