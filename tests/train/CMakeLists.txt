weft_add_test(histories_test histories_test.cpp USES weft_train)
