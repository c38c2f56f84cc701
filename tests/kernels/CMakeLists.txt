# One suite for every device. A program links it with a source that defines open_test_device().
add_library(weft_op_suite OBJECT attention_test.cpp flat_ops_test.cpp harness.cpp linear_test.cpp row_ops_test.cpp)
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
weft_add_cpu_ops_test(three_threads WEFT_TEST_THREADS=3)
weft_add_cpu_ops_test(avx2 WEFT_TEST_THREADS=4 WEFT_TEST_SIMD=avx2 DNNL_MAX_CPU_ISA=AVX2)
weft_add_cpu_ops_test(baseline WEFT_TEST_THREADS=2 WEFT_TEST_SIMD=baseline)
