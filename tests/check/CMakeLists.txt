weft_add_test(advice_test advice_test.cpp USES weft_check)
