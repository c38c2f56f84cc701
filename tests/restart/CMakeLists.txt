weft_add_test(restart_test decision_test.cpp record_test.cpp USES weft_restart)
