weft_add_layer(kernels HERE EXCEPT "^cuda/" USES core PRIVATE weft::dnnl PkgConfig::hwy OpenMP::OpenMP_CXX)

# Highway compiles each op once for each instruction set, so only these are kept. All have vectors of a fixed size.
target_compile_definitions(weft_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR)>")

# Highway's sources include themselves once for each instruction set, so the ops cannot be compiled as one.
get_target_property(ops weft_kernels SOURCES)
list(FILTER ops INCLUDE REGEX "/kernels/cpu/")
set_source_files_properties(${ops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
