// For cudnn-frontend's headers.
#include <nvrtc.h>

#include "kernels/cuda/lazy/library.hpp"

static weft::lazy::Library library(WEFT_LIBRARY_FILE, WEFT_LIBRARY_FOLDER);

WEFT_LAZY(library, nvrtcCompileProgram, 3)
WEFT_LAZY(library, nvrtcCreateProgram, 6)
WEFT_LAZY(library, nvrtcDestroyProgram, 1)
WEFT_LAZY(library, nvrtcGetCUBIN, 2)
WEFT_LAZY(library, nvrtcGetCUBINSize, 2)
WEFT_LAZY(library, nvrtcGetProgramLog, 2)
WEFT_LAZY(library, nvrtcGetProgramLogSize, 2)
