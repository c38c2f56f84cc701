weft_add_test(histories_test histories_test.cpp measure_test.cpp USES weft_train)
