weft_add_test(layout_test layout_test.cpp USES weft_comm)
weft_add_test(collectives_test collectives_test.cpp RANKS 1 2 3 5)
