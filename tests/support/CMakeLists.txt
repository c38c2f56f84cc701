add_library(weft_test_support STATIC files.cpp)
target_include_directories(weft_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_test_support PUBLIC weft_core GTest::gtest GTest::gmock)

if(NOT WEFT_KERNELS_ONLY)
  add_library(weft_test_mpi_main STATIC mpi_main.cpp)
  target_link_libraries(weft_test_mpi_main PUBLIC weft_comm weft_test_support)
endif()
