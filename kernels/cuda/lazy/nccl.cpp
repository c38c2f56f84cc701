#include <nccl.h>

#include "kernels/cuda/lazy/library.hpp"

static weft::lazy::Library library(WEFT_LIBRARY_FILE, WEFT_LIBRARY_FOLDER);

WEFT_LAZY(library, ncclAllGather, 6)
WEFT_LAZY(library, ncclAllReduce, 7)
WEFT_LAZY(library, ncclCommAbort, 1)
WEFT_LAZY(library, ncclCommDestroy, 1)
WEFT_LAZY(library, ncclCommFinalize, 1)
WEFT_LAZY(library, ncclCommGetAsyncError, 2)
WEFT_LAZY(library, ncclCommInitRankConfig, 5)
WEFT_LAZY(library, ncclGetErrorString, 1)
WEFT_LAZY(library, ncclGetLastError, 1)
WEFT_LAZY(library, ncclGetUniqueId, 1)
WEFT_LAZY(library, ncclGetVersion, 1)
WEFT_LAZY(library, ncclGroupEnd, 0)
WEFT_LAZY(library, ncclGroupStart, 0)
WEFT_LAZY(library, ncclRecv, 6)
WEFT_LAZY(library, ncclReduceScatter, 7)
WEFT_LAZY(library, ncclSend, 6)
