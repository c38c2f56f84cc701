weft_add_test(core_test core_test.cpp lines_test.cpp)
