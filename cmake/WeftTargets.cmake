# weft_add_layer(NAME [HERE] [EXCEPT regex] [USES layers...] [PUBLIC libraries...] [PRIVATE libraries...])
#
# Declares the static library weft_NAME from the .cpp files in the folder NAME, or with HERE in the current one. Its
# headers are included as "NAME/file.hpp", through a link that only its users have on their include path, so a dependency
# that points the wrong way does not compile.
function(weft_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg HERE EXCEPT "USES;PUBLIC;PRIVATE")
  set(folder ${CMAKE_CURRENT_SOURCE_DIR})
  if(NOT arg_HERE)
    string(APPEND folder /${name})
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.cpp)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  list(TRANSFORM sources PREPEND ${folder}/)
  set(include_root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${folder} ${include_root}/${name} SYMBOLIC)
  add_library(weft_${name} STATIC ${sources})
  target_include_directories(weft_${name} PUBLIC ${include_root})
  list(TRANSFORM arg_USES PREPEND weft_)
  target_link_libraries(weft_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # Highway's sources include themselves once for each instruction set, so they cannot be joined.
  if(NOT name STREQUAL kernels)
    weft_compile_as_one(weft_${name})
  endif()
endfunction()

# weft_compile_as_one(TARGET): a unity build, since most of a source's time goes to headers and templates that its
# neighbours use too. It is one batch, so that two names clash in every build or in none.
function(weft_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(WEFT_UNITY)
    # g++ takes an included source for a header, in which an anonymous namespace would be a mistake.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# weft_embed_text(TARGET FILE): lets the target include "NAME.inc", which is the file NAME as a string literal.
function(weft_embed_text target file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(GET file FILENAME name)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()

# weft_add_kernels(TARGET SOURCES...)
#
# Adds .cu files to a target of the current folder. nvcc compiles them, or the C++ compiler does for the emulator.
function(weft_add_kernels target)
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE weft::cudart)
  if(WEFT_CUDA_MODE STREQUAL "EMULATED")
    set(emulator ${PROJECT_SOURCE_DIR}/tests/emulated_cuda)
    target_include_directories(${target} BEFORE PRIVATE ${emulator}/include ${PROJECT_SOURCE_DIR}/tests)
    # A GPU faults on a misaligned vector load, which a CPU would forgive.
    set(options -include ${emulator}/builtins.hpp -Wno-unknown-pragmas -fno-strict-aliasing
      -fsanitize=alignment -fno-sanitize-recover=alignment)
    target_link_options(${target} PUBLIC -fsanitize=alignment)
    if(WEFT_HOST_HAS_FMA)
      list(APPEND options -mfma)
    endif()
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  else()
    # With WEFT_WERROR, a kernel that spills registers fails the build.
    set(options --expt-relaxed-constexpr -Xptxas=--warn-on-spills -Xfatbin=-compress-all -Wno-deprecated-gpu-targets)
    list(APPEND options -diag-suppress=554)  # a conversion to the same type, which a requires clause rules out
    list(APPEND options -DFMT_USE_CONSTEXPR=1)  # without which fmt 9 does not compile as C++20 under nvcc
    if(WEFT_WERROR)
      list(APPEND options --Werror=all-warnings -Xptxas=--warning-as-error)
    endif()
    if(NOT CMAKE_CUDA_ARCHITECTURES MATCHES "^([89]0(-real)?;?)+$")
      list(REMOVE_ITEM options -Xptxas=--warn-on-spills)  # attention on heads over 128 spills a little on others
    endif()
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
  endif()
endfunction()
