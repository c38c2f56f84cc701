# Builds weft-parquet if Apache Arrow is there, installed or in the Python package pyarrow (PYARROW_HOME is the folder
# that holds that). No other program links to Arrow.

set(WEFT_PARQUET AUTO CACHE STRING "Read Parquet files: AUTO, ON or OFF")

if(WEFT_PARQUET)
  find_package(Parquet CONFIG QUIET)
  if(TARGET Parquet::parquet_shared)
    set(arrow_libraries Parquet::parquet_shared)
    set(arrow_place ${Parquet_DIR})
  elseif(TARGET Parquet::parquet_static)
    set(arrow_libraries Parquet::parquet_static)
    set(arrow_place ${Parquet_DIR})
  else()
    weft_python_packages(python_packages)
    find_path(PYARROW_DIR include/parquet/arrow/reader.h
      HINTS ENV PYARROW_HOME PATHS ${python_packages} PATH_SUFFIXES pyarrow NO_DEFAULT_PATH)
    file(GLOB arrow_libraries ${PYARROW_DIR}/libparquet.so.* ${PYARROW_DIR}/libarrow.so.*)
    set(arrow_place ${PYARROW_DIR})
    set(arrow_headers ${PYARROW_DIR}/include)
  endif()
endif()

if(arrow_libraries)
  add_executable(weft-parquet ${PROJECT_SOURCE_DIR}/app/weft_parquet.cpp)
  target_include_directories(weft-parquet SYSTEM PRIVATE ${arrow_headers})
  target_link_libraries(weft-parquet PRIVATE ${arrow_libraries})
  # conda-forge's Arrow needs the newer libstdc++ that lies beside it, and finds it when it runs.
  target_link_options(weft-parquet PRIVATE LINKER:--allow-shlib-undefined)
  set_target_properties(weft-parquet PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(weft weft-parquet)
  install(TARGETS weft-parquet DESTINATION bin COMPONENT parquet)
  message(STATUS "Parquet: with Arrow in ${arrow_place}")
elseif(WEFT_PARQUET AND NOT WEFT_PARQUET STREQUAL AUTO)
  message(FATAL_ERROR "WEFT_PARQUET is on, but Apache Arrow was not found. See \"Parquet\" in INSTALL.")
else()
  file(REMOVE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-parquet)
  message(STATUS "Parquet: off. See \"Parquet\" in INSTALL.")
endif()
