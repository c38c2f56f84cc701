weft_add_test(optim_test optim_test.cpp USES weft_optim)
