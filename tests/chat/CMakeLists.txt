weft_add_test(chat_test commands_test.cpp lines_test.cpp masks_test.cpp templates_test.cpp
  USES weft_test_program weft_chat weft_corpus)
