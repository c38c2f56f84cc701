weft_add_test(report_test report_test.cpp USES weft_report)
