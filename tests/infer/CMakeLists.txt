weft_add_test(infer_test sampler_test.cpp USES weft_infer)
