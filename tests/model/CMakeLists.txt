weft_add_test(model_test device_batch_test.cpp fields_test.cpp model_test.cpp partial_model_test.cpp
  OPTIMISED USES weft_families)
weft_add_test(experts_test expert_layer_test.cpp expert_rounds_test.cpp experts_test.cpp OPTIMISED USES weft_families)
weft_add_test(scored_head_test scored_head_test.cpp OPTIMISED USES weft_families)
weft_add_test(context_model_test context_model_test.cpp OPTIMISED USES weft_families weft_shard RANKS 2 3 4)

# A source that is compiled as the model's are finds its own headers, and not the mesh's.
foreach(header IN ITEMS model/model comm/world)
  add_test(NAME model_includes.${header} COMMAND_EXPAND_LISTS COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -x c++ -M
    "-I$<JOIN:$<TARGET_PROPERTY:weft_model,INCLUDE_DIRECTORIES>,;-I>" -include ${header}.hpp /dev/null)
endforeach()
set_tests_properties(model_includes.comm/world PROPERTIES PASS_REGULAR_EXPRESSION "error.*comm/world.hpp")
