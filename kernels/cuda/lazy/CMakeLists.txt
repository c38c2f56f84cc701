find_package(Boost 1.74 REQUIRED CONFIG)

add_library(weft_lazy STATIC library.cpp)
target_link_libraries(weft_lazy PUBLIC weft_kernels Boost::headers PRIVATE ${CMAKE_DL_LIBS})

# NAME.cpp stands in for the shared library `file`, which lies beside `found`.
function(weft_add_lazy_library name file found)
  if(NOT TARGET weft::${name})
    return()
  endif()
  cmake_path(GET found PARENT_PATH folder)
  get_target_property(headers weft::${name} INTERFACE_INCLUDE_DIRECTORIES)
  add_library(weft_lazy_${name} STATIC ${name}.cpp)
  target_include_directories(weft_lazy_${name} SYSTEM PRIVATE ${headers})
  target_compile_definitions(weft_lazy_${name} PRIVATE WEFT_LIBRARY_FILE="${file}" WEFT_LIBRARY_FOLDER="${folder}")
  target_link_libraries(weft_lazy_${name} PUBLIC weft_lazy)
  set_property(GLOBAL APPEND PROPERTY WEFT_LAZY_LIBRARIES weft_lazy_${name})
endfunction()

weft_add_lazy_library(cublaslt libcublasLt.so.${CUDAToolkit_VERSION_MAJOR} ${CUDA_cublasLt_LIBRARY})
weft_add_lazy_library(cudnn libcudnn.so.9 ${CUDNN_LIBRARY})
weft_add_lazy_library(nccl libnccl.so.2 ${NCCL_LIBRARY})
weft_add_lazy_library(nvrtc libnvrtc.so.${CUDAToolkit_VERSION_MAJOR} ${CUDA_nvrtc_LIBRARY})
