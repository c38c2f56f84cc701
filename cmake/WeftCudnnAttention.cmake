# Gives weft_cuda cuDNN's attention if cuDNN and the cudnn-frontend headers are installed, or else a source that says
# they are not. The headers come as a source tree (CUDNN_FRONTEND_HOME), or in the Python package nvidia-cudnn-frontend.

if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  weft_python_packages(python_packages)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
    HINTS ENV CUDNN_FRONTEND_HOME ${CUDNN_INCLUDE_DIR} PATHS ${python_packages} PATH_SUFFIXES include)
endif()

if(TARGET weft::cudnn AND CUDNN_FRONTEND_INCLUDE_DIR)
  target_sources(weft_cuda PRIVATE cudnn_attention.cpp)
  target_link_libraries(weft_cuda PRIVATE weft::cudnn weft::nvrtc)
  set_source_files_properties(cudnn_attention.cpp PROPERTIES
    COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
    COMPILE_OPTIONS "-isystem;${CUDNN_FRONTEND_INCLUDE_DIR}")
  message(STATUS "cuDNN attention: with the headers in ${CUDNN_FRONTEND_INCLUDE_DIR}")
else()
  target_sources(weft_cuda PRIVATE cudnn_absent.cpp)
  message(STATUS "cuDNN attention: off. It needs cuDNN 9 and `pip install --no-deps nvidia-cudnn-frontend`.")
endif()
