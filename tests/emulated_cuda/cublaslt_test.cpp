#include <cublasLt.h>
#include <gtest/gtest.h>

#include "core/handle.hpp"
#include "emulated_cuda/emulator.hpp"
#include "emulated_cuda/libraries.hpp"
#include "kernels/cuda/runtime.hpp"
#include "kernels/samples.hpp"

namespace weft::emulated {
namespace {

// D[16, 8] = A[16, 4] * B[4, 8], and the ways in which a test may spoil it.
struct Call {
  int64_t lda = 16;
  int a_offset = 0;
  uint32_t a_alignment = 256;
  cudaDataType_t b_type = CUDA_R_32F;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int64_t aux_ld = 16;
  int workspace_offset = 0;
  size_t workspace_bytes = 8192;
};

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

Layout layout(cudaDataType_t type, int64_t rows, int64_t cols, int64_t ld) {
  cublasLtMatrixLayout_t handle = nullptr;
  cublasLtMatrixLayoutCreate(&handle, type, rows, cols, ld);
  return Layout(handle);
}

cublasStatus_t status_of(const Call& call) {
  const auto device = open_cuda_device({});
  Samples samples(*device);
  const auto memory = [&] { return samples.zeros(DType::f32, 1, 4096).data; };
  const Layout a = layout(CUDA_R_32F, 16, 4, call.lda), b = layout(call.b_type, 4, 8, 4);
  const Layout d = layout(CUDA_R_32F, 16, 8, 16);

  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> owns_operation(operation);
  const void* extra = memory();
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &call.epilogue, 4);
  for (const auto name : {CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER}) {
    cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&extra), 8);
  }
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, &call.aux_ld, 8);

  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulPreferenceCreate(&preference);
  const Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owns_preference(preference);
  const uint64_t allowed = 8192;
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &allowed, 8);
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &call.a_alignment, 4);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t search = cublasLtMatmulAlgoGetHeuristic(nullptr, operation, a.get(), b.get(), d.get(), d.get(),
                                                               preference, 1, &best, &found);
  if (search != CUBLAS_STATUS_SUCCESS) return search;
  const float one = 1;
  std::byte* result = memory();
  return cublasLtMatmul(nullptr, operation, &one, memory() + call.a_offset, a.get(), memory(), b.get(), &one, result,
                        d.get(), result, d.get(), &best.algo, memory() + call.workspace_offset, call.workspace_bytes,
                        static_cast<CudaRuntime&>(*device).stream());
}

TEST(FakeCublas, TakesCorrectCalls) {
  EXPECT_EQ(status_of({}), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(status_of({.lda = 17, .a_offset = 4, .a_alignment = 4}), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(status_of({.epilogue = CUBLASLT_EPILOGUE_GELU_AUX}), CUBLAS_STATUS_SUCCESS);
}

TEST(FakeCublas, CatchesABadLeadingDimension) {
  EXPECT_EQ(status_of({.lda = 4}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(status_of({.lda = 4096}), CUBLAS_STATUS_INVALID_VALUE);  // which leaves the allocation
  EXPECT_EQ(status_of({.epilogue = CUBLASLT_EPILOGUE_GELU_AUX, .aux_ld = 20}), CUBLAS_STATUS_INVALID_VALUE);
}

TEST(FakeCublas, CatchesAlignmentThatTheHeuristicWasNotTold) {
  EXPECT_EQ(status_of({.a_offset = 16}), CUBLAS_STATUS_INVALID_VALUE);
}

TEST(FakeCublas, CatchesABadWorkspace) {
  EXPECT_EQ(status_of({.workspace_offset = 16}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(status_of({.workspace_bytes = 16}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(status_of({.workspace_bytes = 1 << 20}), CUBLAS_STATUS_INVALID_VALUE);
}

TEST(FakeCublas, RefusesUnsupportedCombinations) {
  EXPECT_EQ(status_of({.b_type = CUDA_R_16F}), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(status_of({.epilogue = CUBLASLT_EPILOGUE_RELU}), CUBLAS_STATUS_NOT_SUPPORTED);
}

}  // namespace
}  // namespace weft::emulated
