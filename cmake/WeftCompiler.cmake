# Language level, warnings, sanitizers and the compiler cache.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The hot loops are vectorised by hand, so -O3 only costs compile time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# -ffp-contract=off: a multiply-add is fused only where the source says so, which keeps results equal between
# vector bodies and their tails, and between processors. Option structs leave fields at their defaults by design.
set(weft_cxx_options -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND weft_cxx_options -Wno-restrict)  # g++ 12 reports overlaps inside std::string that cannot happen
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Text is compared and hashed as on x86. The notes are about calls between g++ 10 and older versions.
  list(APPEND weft_cxx_options -fsigned-char -Wno-psabi)
endif()
if(WEFT_WERROR)
  list(APPEND weft_cxx_options -Werror)
endif()
if(WEFT_SANITIZE)
  list(APPEND weft_cxx_options -fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${weft_cxx_options}>")

# Paths are made relative, so every preset and every checkout shares one cache.
find_program(WEFT_CCACHE ccache)
if(WEFT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${WEFT_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
