# Every library that Weft needs, apart from NVIDIA's. Nothing is downloaded.

# weft_python_packages(VARIABLE): the folders that pip installs to, where some optional libraries are looked for.
function(weft_python_packages variable)
  execute_process(
    COMMAND python3 -c "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep=';', end='')"
    OUTPUT_VARIABLE folders ERROR_QUIET)
  set(${variable} ${folders} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)  # whose core.h declares fmt::format only on request
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS FMT_DEPRECATED_HEAVY_CORE)
endif()
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)

# Debian's dnnl-config.cmake demands OpenCL's headers, which the CPU engine never uses.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(weft::dnnl UNKNOWN IMPORTED)
set_target_properties(weft::dnnl PROPERTIES
  IMPORTED_LOCATION ${DNNL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})

if(NOT WEFT_KERNELS_ONLY)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  find_package(HDF5 1.10 REQUIRED COMPONENTS C)
  find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
  find_package(nlohmann_json REQUIRED)
  pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece)
  pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET "libpcre2-8>=10.30")
  pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
  pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
  pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET "hwloc>=2.1")
endif()
