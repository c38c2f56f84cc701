# Finds NVIDIA's toolkit and libraries, and settles WEFT_CUDA_MODE: ON, OFF or EMULATED.
#
# Unless it is OFF, the back end links to weft::cudart, weft::cublaslt and weft::nccl, and to weft::cudnn and
# weft::nvrtc if they exist. Under EMULATED they are the real headers with the fakes of tests/emulated_cuda.

set(WEFT_CUDA AUTO CACHE STRING "The CUDA back end: AUTO (if the toolkit is found), ON, OFF or EMULATED (for tests)")
set_property(CACHE WEFT_CUDA PROPERTY STRINGS AUTO ON OFF EMULATED)
if(NOT WEFT_CUDA MATCHES "^(AUTO|ON|OFF|EMULATED)$")
  message(FATAL_ERROR "WEFT_CUDA is '${WEFT_CUDA}'. It must be AUTO, ON, OFF or EMULATED.")
endif()
# jobs/quickstart.sh turns it on, and every `cmake --preset` turns it off again.
option(WEFT_CUDA_NEEDS_GPU "AUTO leaves CUDA out of a new build if this machine has no GPU" OFF)

# Sets `result` to the architectures of this machine's GPUs, if any.
function(weft_local_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE found RESULT_VARIABLE failed ERROR_QUIET TIMEOUT 30)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${found}")
  if(failed)
    set(found "")
  endif()
  string(REPLACE "." "" architectures "${found}")
  list(REMOVE_DUPLICATES architectures)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

# Sets `result` to those or, with none, to every generation from Turing on that the toolkit knows, the newest with PTX
# for those to come. Code for x.0 runs on every x.y.
function(weft_default_architectures result)
  weft_local_architectures(architectures)
  if(NOT architectures)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "sm_(75|[89]0|[1-9][0-9]0)" architectures "${known}")
    list(TRANSFORM architectures REPLACE "sm_" "")
    list(REMOVE_DUPLICATES architectures)
    list(SORT architectures COMPARE NATURAL)
    list(POP_BACK architectures newest)
    list(TRANSFORM architectures APPEND -real)
    list(APPEND architectures ${newest})
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

function(weft_add_nvidia_library name headers)
  add_library(weft::${name} INTERFACE IMPORTED)
  set(include_dirs ${CUDAToolkit_INCLUDE_DIRS} ${headers})
  set_target_properties(weft::${name} PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${include_dirs}" INTERFACE_LINK_LIBRARIES "${ARGN}")
endfunction()

set(WEFT_CUDA_MODE OFF)
if(WEFT_CUDA STREQUAL "OFF")
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
# A conda environment keeps NCCL and cuDNN beside nvcc's folder, and the toolkit's own files further down.
get_filename_component(weft_nvcc_dir "${CUDAToolkit_NVCC_EXECUTABLE}" DIRECTORY)
set(weft_nvidia_hints
  ENV NCCL_HOME ENV CUDNN_HOME ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR} ${weft_nvcc_dir}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${weft_nvidia_hints} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${weft_nvidia_hints} PATH_SUFFIXES lib lib64)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${weft_nvidia_hints} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${weft_nvidia_hints} PATH_SUFFIXES lib lib64)

if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  set(weft_cuda_lacks "the CUDA toolkit, 12 or newer, with cuBLAS (put nvcc on PATH, or set CUDAToolkit_ROOT)")
elseif(NOT WEFT_KERNELS_ONLY AND NOT (NCCL_INCLUDE_DIR AND NCCL_LIBRARY))
  set(weft_cuda_lacks "NCCL (install libnccl-dev, or set NCCL_HOME)")
endif()
if(weft_cuda_lacks AND WEFT_CUDA STREQUAL "AUTO")
  if(CUDAToolkit_FOUND)
    message(WARNING "Building for CPUs only. GPUs need ${weft_cuda_lacks}.")
  else()
    message(STATUS "Building for CPUs only. GPUs need ${weft_cuda_lacks}.")
  endif()
  return()
elseif(weft_cuda_lacks)
  message(FATAL_ERROR "WEFT_CUDA=${WEFT_CUDA} needs ${weft_cuda_lacks}.")
endif()

# A folder that has had CUDA has its flags, and keeps it. So does one for which architectures were named.
if(WEFT_CUDA STREQUAL "AUTO" AND WEFT_CUDA_NEEDS_GPU
   AND NOT (DEFINED CACHE{CMAKE_CUDA_FLAGS} OR DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS}))
  weft_local_architectures(weft_gpus)
  if(NOT weft_gpus)
    message(STATUS "Building for CPUs only, since this machine has no GPU. `cmake --preset release` adds CUDA.")
    return()
  endif()
endif()

if(WEFT_CUDA STREQUAL "EMULATED")
  if(NOT WEFT_TESTS)
    message(FATAL_ERROR "The emulator is test code, so WEFT_CUDA=EMULATED needs WEFT_TESTS=ON.")
  endif()
  set(WEFT_CUDA_MODE EMULATED)
  # Kernels are full of fmaf(), which on x86 is otherwise a call. The emulator runs only where it was built.
  include(CheckCXXSourceRuns)
  check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"fma\"); }" WEFT_HOST_HAS_FMA)
  weft_add_nvidia_library(cudart "" $<LINK_ONLY:weft_emulated_cuda>)
  weft_add_nvidia_library(cublaslt "" $<LINK_ONLY:weft_emulated_cuda>)
  weft_add_nvidia_library(nccl ${NCCL_INCLUDE_DIR} $<LINK_ONLY:weft_emulated_nccl>)
  message(STATUS "CUDA back end: on the test emulator")
  return()
endif()

set(WEFT_CUDA_MODE ON)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  weft_default_architectures(CMAKE_CUDA_ARCHITECTURES)
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # known to CMake only from 3.25.2
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# The static runtime looks for the driver only when it is first called, so the program starts without one.
weft_add_nvidia_library(cudart "" CUDA::cudart_static)

# The others are opened at their first call, by the libraries of kernels/cuda/lazy.
weft_add_nvidia_library(cublaslt "" $<LINK_ONLY:weft_lazy_cublaslt>)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  weft_add_nvidia_library(nccl ${NCCL_INCLUDE_DIR} $<LINK_ONLY:weft_lazy_nccl>)
endif()
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  weft_add_nvidia_library(cudnn ${CUDNN_INCLUDE_DIR} $<LINK_ONLY:weft_lazy_cudnn>)
endif()
if(TARGET CUDA::nvrtc)
  weft_add_nvidia_library(nvrtc "" $<LINK_ONLY:weft_lazy_nvrtc>)
endif()
message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, architectures ${CMAKE_CUDA_ARCHITECTURES}")
