# weft_cuda implements kernels/gpu.hpp. It is a library of its own so that the CPU kernels build without it.
add_library(weft_cuda STATIC)
target_link_libraries(weft_cuda PUBLIC weft_kernels)
if(WEFT_CUDA_MODE STREQUAL "OFF")
  target_sources(weft_cuda PRIVATE absent.cpp)
  return()
endif()

target_sources(weft_cuda PRIVATE check.cpp copy_stream.cpp launch_shape.cpp peak.cpp probe.cpp runtime.cpp timeline.cpp)
weft_add_kernels(weft_cuda canary.cu wire_codec.cu)

target_sources(weft_cuda PRIVATE attention.cpp attention_router.cpp device.cpp linear.cpp matmul.cpp sizes.cpp)
weft_add_kernels(weft_cuda adam.cu attention_backward.cu attention_forward.cu elementwise.cu embedding.cu epilogue.cu
  loss.cu norm.cu plain_product.cu reduce.cu rotate.cu swiglu.cu top_tokens.cu)
target_link_libraries(weft_cuda PRIVATE weft::cublaslt)
if(WEFT_CUDA_MODE STREQUAL "ON")
  add_subdirectory(lazy)
  include(WeftCudnnAttention)  # the emulator brings its own
endif()
