weft_add_test(infer_test beam_test.cpp bleu_test.cpp sampler_test.cpp USES weft_infer)
