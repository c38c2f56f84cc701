weft_add_test(model_test model_test.cpp USES weft_model)
