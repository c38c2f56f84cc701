weft_add_layer(kernels HERE EXCEPT "^cuda/" USES core PRIVATE weft::dnnl PkgConfig::hwy OpenMP::OpenMP_CXX)

include(WeftInstructionSets)
weft_compile_for_instruction_sets(weft_kernels)

# Highway's sources include themselves once for each instruction set, so the ops cannot be compiled as one.
get_target_property(ops weft_kernels SOURCES)
list(FILTER ops INCLUDE REGEX "/kernels/cpu/")
set_source_files_properties(${ops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
