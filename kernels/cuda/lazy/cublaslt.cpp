#include <cublasLt.h>

#include "kernels/cuda/lazy/library.hpp"

static weft::lazy::Library library(WEFT_LIBRARY_FILE, WEFT_LIBRARY_FOLDER);

WEFT_LAZY(library, cublasLtCreate, 1)
WEFT_LAZY(library, cublasLtDestroy, 1)
WEFT_LAZY(library, cublasLtGetStatusString, 1)
WEFT_LAZY(library, cublasLtGetVersion, 0)
WEFT_LAZY(library, cublasLtMatmul, 16)
WEFT_LAZY(library, cublasLtMatmulAlgoGetHeuristic, 10)
WEFT_LAZY(library, cublasLtMatmulDescCreate, 3)
WEFT_LAZY(library, cublasLtMatmulDescDestroy, 1)
WEFT_LAZY(library, cublasLtMatmulDescSetAttribute, 4)
WEFT_LAZY(library, cublasLtMatmulPreferenceCreate, 1)
WEFT_LAZY(library, cublasLtMatmulPreferenceDestroy, 1)
WEFT_LAZY(library, cublasLtMatmulPreferenceSetAttribute, 4)
WEFT_LAZY(library, cublasLtMatrixLayoutCreate, 5)
WEFT_LAZY(library, cublasLtMatrixLayoutDestroy, 1)
