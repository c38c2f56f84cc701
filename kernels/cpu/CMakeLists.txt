target_sources(weft_kernels PRIVATE
  adam.cpp attention.cpp device.cpp elementwise.cpp embedding.cpp epilogue.cpp linear.cpp loss.cpp matmul.cpp
  memory.cpp norm.cpp packed_product.cpp paired_product.cpp reduce.cpp rotate.cpp swiglu.cpp team.cpp top_tokens.cpp
  wire_codec.cpp)
target_link_libraries(weft_kernels PRIVATE weft::dnnl PkgConfig::hwy OpenMP::OpenMP_CXX)

# Highway compiles each op once for each instruction set, so only these are kept. All have vectors of a fixed size.
target_compile_definitions(weft_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR)>")
