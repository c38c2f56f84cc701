#pragma once

#ifdef WEFT_SVE_BITS
#include <sys/prctl.h>
#endif

namespace weft::cpu {

// SVE's code is right only at the length that it was compiled for, which Highway does not check for every length.
inline bool vector_length_fits() {
#ifdef WEFT_SVE_BITS
  static const bool fits = (prctl(PR_SVE_GET_VL, 0, 0, 0, 0) & PR_SVE_VL_LEN_MASK) * 8 == WEFT_SVE_BITS;
  return fits;
#else
  return true;
#endif
}

}  // namespace weft::cpu
