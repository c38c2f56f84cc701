weft_add_test(model_test archs_test.cpp device_batch_test.cpp model_test.cpp USES weft_model)
