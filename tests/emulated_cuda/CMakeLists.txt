if(NOT WEFT_CUDA_MODE STREQUAL "EMULATED")
  return()
endif()

find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)

add_library(weft_emulated_cuda STATIC devices.cpp grid.cpp memory.cpp settings.cpp streams.cpp trace.cpp)
target_include_directories(weft_emulated_cuda PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(weft_emulated_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(weft_emulated_cuda PUBLIC weft_kernels PRIVATE Boost::context ${CMAKE_DL_LIBS})
target_sources(weft_emulated_cuda PRIVATE cublaslt.cpp cudnn.cpp)
set_source_files_properties(cublaslt.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

weft_add_test(emulator_test OPTIMISED USES weft_cuda weft_emulated_cuda LABELS emulated)
weft_add_kernels(emulator_test emulator_test.cu)

weft_add_test(runtime_test runtime_test.cpp USES weft_cuda weft_emulated_cuda LABELS emulated)
weft_add_test(device_test cublaslt_test.cpp device_test.cpp USES weft_cuda weft_emulated_cuda LABELS emulated)
weft_add_test(cudnn_attention_test attention_test.cpp OPTIMISED USES weft_cuda weft_emulated_cuda LABELS emulated)

if(NOT WEFT_KERNELS_ONLY)
  add_library(weft_emulated_nccl STATIC nccl.cpp nccl_buffers.cpp nccl_wire.cpp)
  target_include_directories(weft_emulated_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(weft_emulated_nccl PRIVATE weft_emulated_cuda MPI::MPI_CXX)

  weft_add_test(nccl_test nccl_test.cpp USES weft_emulated_cuda RANKS 4 LABELS emulated)
endif()
