weft_add_layer(kernels HERE EXCEPT "^cuda/" USES core PRIVATE weft::dnnl PkgConfig::hwy OpenMP::OpenMP_CXX)

include(WeftInstructionSets)
weft_compile_for_instruction_sets(weft_kernels)
