# weft_compile_for_instruction_sets(TARGET)
#
# Highway compiles each op once for each instruction set, so only a few are kept. All have vectors of a fixed size. On
# Arm they are NEON, and SVE at one length: this machine's, or else Grace's. Processors with another length run NEON.
function(weft_compile_for_instruction_sets target)
  set(sets HWY_AVX3|HWY_AVX2|HWY_BASELINE_NEON|HWY_EMU128|HWY_SCALAR)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # Unlike x86's, Arm's vector loads and stores have a type, and the kernels read the same bytes as several.
    target_compile_options(${target} PRIVATE -fno-strict-aliasing)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
      # Here g++ would hoist loads before it allocates registers, and then spill a matmul's sums in the inner loop.
      target_compile_options(${target} PRIVATE -fno-schedule-insns)
      # A site's -march or -mcpu would let SVE of one length into code that runs at any. No cipher is used, but Highway's
      # NEON is +crypto, and without that the implicit constructor of a struct of vectors does not compile.
      target_compile_options(${target} PRIVATE -march=armv8-a+crypto -mcpu=generic+crypto)
    endif()

    set(sve_128 HWY_SVE2_128)
    set(sve_256 HWY_SVE_256)
    set(sve_512 HWY_SVE)
    set(bits 128)
    set(own_length /proc/sys/abi/sve_default_vector_length)
    if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
      set(bits OFF)
    elseif(EXISTS ${own_length} AND NOT CMAKE_CROSSCOMPILING)
      file(STRINGS ${own_length} bytes)
      math(EXPR bits "8 * ${bytes}")
    endif()
    set(WEFT_SVE_BITS ${bits} CACHE STRING "The length of SVE's vectors: 128, 256 or 512, or OFF for NEON alone")

    if(WEFT_SVE_BITS)
      if(NOT sve_${WEFT_SVE_BITS} OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
        message(FATAL_ERROR "WEFT_SVE_BITS is ${WEFT_SVE_BITS}. Set it to OFF, or with g++ to 128, 256 or 512.")
      endif()
      string(APPEND sets |${sve_${WEFT_SVE_BITS}})
      target_compile_definitions(${target} PRIVATE WEFT_SVE_BITS=${WEFT_SVE_BITS} WEFT_SVE=${sve_${WEFT_SVE_BITS}})
      target_compile_options(${target} PRIVATE -msve-vector-bits=${WEFT_SVE_BITS})
      message(STATUS "CPU kernels: NEON, and SVE with ${WEFT_SVE_BITS} bits")
    endif()
  endif()
  target_compile_definitions(${target} PRIVATE "HWY_DISABLED_TARGETS=~(${sets})")
endfunction()
