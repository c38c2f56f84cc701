# weft_add_layer(NAME SOURCES... [USES layers...] [PUBLIC libraries...] [PRIVATE libraries...])
#
# Declares the static library weft_NAME from the current folder. Its headers are included as "NAME/file.hpp", through
# a link that only its users have on their include path, so a dependency that points the wrong way does not compile.
function(weft_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;PUBLIC;PRIVATE")
  set(include_root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  add_library(weft_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(weft_${name} PUBLIC ${include_root})
  list(TRANSFORM arg_USES PREPEND weft_)
  target_link_libraries(weft_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
