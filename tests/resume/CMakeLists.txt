weft_add_test(histories_test histories_test.cpp going_back_test.cpp measure_test.cpp USES weft_resume)
weft_add_test(experiments_test experiments_test.cpp decay_test.cpp USES weft_test_program weft_interop)
