# The version is written at every build, but the file changes only when the commit does.
set(version_file ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(weft_version
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_file}
    -P ${PROJECT_SOURCE_DIR}/cmake/WeftVersion.cmake
  BYPRODUCTS ${version_file})

weft_add_layer(app HERE EXCEPT "^(main|built_with|weft_parquet)" USES check prep restart train PRIVATE Boost::program_options weft_cuda)
target_sources(weft_app PRIVATE ${version_file})
set_source_files_properties(${version_file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(weft_app weft_version)

# A library of its own, so that only this file sees the headers of HDF5 and oneDNN.
add_library(weft_built_with STATIC built_with.cpp)
set(cuda_ON "CUDA ${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
set(cuda_EMULATED "${cuda_ON} on the test emulator")
set(cuda_OFF "no CUDA")
target_compile_definitions(weft_built_with PRIVATE WEFT_CUDA_NAME="${cuda_${WEFT_CUDA_MODE}}")
target_link_libraries(weft_built_with PRIVATE fmt::fmt MPI::MPI_CXX HDF5::HDF5 weft::dnnl)

add_executable(weft main.cpp)
target_link_libraries(weft PRIVATE weft_app weft_built_with)
if(WEFT_SANITIZE MATCHES address)
  target_sources(weft PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/asan_defaults.cpp)
endif()

include(WeftParquet)

configure_file(weft_from_fairseq.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-from-fairseq COPYONLY)
# A batch system runs a copy of its script, which finds the launcher beside the program.
configure_file(${PROJECT_SOURCE_DIR}/jobs/mpirun.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-mpirun COPYONLY)
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/jobs/parts/*.sh)
file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/share/weft/jobs/parts)
foreach(part IN LISTS parts)
  configure_file(${PROJECT_SOURCE_DIR}/${part} ${PROJECT_BINARY_DIR}/share/weft/${part} COPYONLY)
endforeach()
