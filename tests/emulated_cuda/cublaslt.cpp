// cuBLASLt as its header describes it: column-major D = epilogue(alpha op(A) op(B) + beta C). Whatever the real
// library might get wrong in silence, this one rejects.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "emulated_cuda/emulator.hpp"
#include "emulated_cuda/libraries.hpp"
#include "emulated_cuda/numbers.hpp"

namespace weft::emulated {
namespace {

constexpr size_t kWorkspaceUsed = 4096;

struct Layout {
  DType dtype;
  int64_t rows;
  int64_t cols;
  int64_t ld;

  size_t bytes() const { return ((cols - 1) * ld + rows) * size_of(dtype); }
  bool operator==(const Layout&) const = default;
};

struct Operation {
  int32_t transa = CUBLAS_OP_N;
  int32_t transb = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_ld = 0;
  int32_t multiprocessors = 0;

  bool adds_bias() const { return (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool applies_gelu() const { return (epilogue & CUBLASLT_EPILOGUE_GELU) != 0; }
  bool has_aux() const { return applies_gelu() || epilogue == CUBLASLT_EPILOGUE_DGELU; }
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

// An algorithm relies on everything that the heuristic was told, but D may have fewer columns and the sums fewer terms.
struct Algorithm {
  bool is_aligned() const { return std::ranges::min(alignments) >= 16; }
  bool serves(const std::array<int64_t, 4>& other) const {
    if (fake_cublas().fault == "exact-shapes") return other == problem;
    return other[0] == problem[0] && other[1] <= problem[1] && other[2] <= problem[2] && other[3] == problem[3];
  }

  std::array<int64_t, 4> problem;
  std::array<uint32_t, 4> alignments;
  uint64_t workspace_bytes;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class Fake, class Opaque>
Fake& fake(Opaque* handle) {
  return *reinterpret_cast<Fake*>(handle);
}

template <class Value>
cublasStatus_t assign(Value& to, const void* from, size_t bytes) {
  if (from == nullptr || bytes != sizeof(Value)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&to), from, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Operation op;
  Layout a;
  Layout b;
  Layout c;
  Layout d;

  int64_t depth() const { return op.transa == CUBLAS_OP_N ? a.cols : a.rows; }
  std::array<int64_t, 4> identity() const { return {d.rows, d.cols, depth(), op.epilogue}; }
  cublasStatus_t validate() const;
};

cublasStatus_t Problem::validate() const {
  for (const Layout& layout : {a, b, c, d}) {
    if (layout.rows < 1 || layout.cols < 1 || layout.ld < layout.rows) return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool plain_b = op.transb == CUBLAS_OP_N;
  if ((op.transa == CUBLAS_OP_N ? a.rows : a.cols) != d.rows || (plain_b ? b.cols : b.rows) != d.cols ||
      (plain_b ? b.rows : b.cols) != depth() || c.rows != d.rows || c.cols != d.cols) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (op.has_aux() && (op.aux == nullptr || op.aux_ld < d.rows || op.aux_ld % 8 != 0)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (op.adds_bias() && op.bias == nullptr) return CUBLAS_STATUS_INVALID_VALUE;

  constexpr std::array<uint32_t, 5> kEpilogues{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                               CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_DGELU,
                                               CUBLASLT_EPILOGUE_GELU_AUX_BIAS};
  const bool supported = a.dtype == b.dtype && c.dtype == d.dtype && (d.dtype == a.dtype || d.dtype == DType::f32) &&
                         (a.dtype != DType::bf16 || settings().capability >= 80) &&
                         std::ranges::count(kEpilogues, op.epilogue) != 0 && (!op.has_aux() || d.dtype == a.dtype);
  return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

// op(matrix), column-major with no gaps.
std::vector<float> unpack(const void* data, const Layout& layout, bool transposed) {
  std::vector<float> values(layout.rows * layout.cols);
  for (int64_t col = 0; col < layout.cols; ++col) {
    for (int64_t row = 0; row < layout.rows; ++row) {
      values[transposed ? row * layout.cols + col : col * layout.rows + row] =
          read_number(data, layout.dtype, col * layout.ld + row);
    }
  }
  return values;
}

float apply_epilogue(const Operation& op, DType dtype, float value, int64_t row, int64_t col) {
  if (op.adds_bias()) value += read_number(op.bias, dtype, row);
  if (!op.has_aux()) return value;
  if (op.applies_gelu()) write_number(op.aux, dtype, col * op.aux_ld + row, value);
  const float x = op.applies_gelu() ? value : read_number(op.aux, dtype, col * op.aux_ld + row);
  const float t = std::tanh(0.7978845608F * (x + 0.044715F * x * x * x));
  if (op.applies_gelu()) return 0.5F * x * (1 + t);
  return value * 0.5F * (1 + t + x * (1 - t * t) * 0.7978845608F * (1 + 3 * 0.044715F * x * x));
}

// Like the library on Hopper, it rounds the product before it adds it to D in place, or adds a bias to unaligned rows.
void compute(const Problem& p, bool aligned, float alpha, float beta, const void* a_data, const void* b_data,
             const void* c_data, void* d_data) {
  const std::vector<float> a = unpack(a_data, p.a, p.op.transa != CUBLAS_OP_N);
  const std::vector<float> b = unpack(b_data, p.b, p.op.transb != CUBLAS_OP_N);
  const int64_t rows = p.d.rows;
  const bool rounds_twice = (c_data == d_data && beta != 0) || (p.op.adds_bias() && !aligned);
  // The number of multiprocessors decides how the library splits a sum, and so its rounding.
  const int64_t first_term = p.op.multiprocessors > 0 ? p.depth() / 2 : 0;
  std::vector<float> sums;
  for (int64_t col = 0; col < p.d.cols; ++col) {
    sums.assign(rows, 0);
    for (int64_t term = 0; term < p.depth(); ++term) {
      const int64_t k = (first_term + term) % p.depth();
      const float factor = b[col * p.depth() + k];
      for (int64_t row = 0; row < rows; ++row) sums[row] += a[k * rows + row] * factor;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float prior = beta == 0 ? 0 : beta * read_number(c_data, p.c.dtype, col * p.c.ld + row);
      const int64_t place = col * p.d.ld + row;
      write_number(d_data, p.d.dtype, place, alpha * sums[row]);
      const float product = rounds_twice ? read_number(d_data, p.d.dtype, place) : alpha * sums[row];
      write_number(d_data, p.d.dtype, place, apply_epilogue(p.op, p.d.dtype, product + prior, row, col));
    }
  }
}

void trace_product(const Problem& p, bool reads_c) {
  const auto bytes = [](const Layout& layout) { return layout.rows * layout.cols * size_of(layout.dtype); };
  int64_t read = bytes(p.a) + bytes(p.b) + (reads_c ? bytes(p.c) : 0);
  int64_t written = bytes(p.d);
  if (p.op.has_aux()) (p.op.applies_gelu() ? written : read) += bytes(p.d);
  if (p.op.adds_bias()) read += p.d.rows * size_of(p.d.dtype);
  trace("cublasLtMatmul", read, written);
}

bool is_usable(const void* data, const Layout& layout, size_t alignment) {
  return reinterpret_cast<uintptr_t>(data) % alignment == 0 && is_device_memory(data, layout.bytes());
}

bool has_usable_extras(const Problem& p) {
  const Operation& op = p.op;
  return (op.bias == nullptr || is_usable(op.bias, {p.d.dtype, p.d.rows, 1, 0}, size_of(p.d.dtype))) &&
         (!op.has_aux() || is_usable(op.aux, {p.d.dtype, p.d.rows, p.d.cols, op.aux_ld}, 16));
}

}  // namespace

FakeCublas& fake_cublas() {
  const char* fault = std::getenv("WEFT_EMULATOR_CUBLAS");
  static FakeCublas instance{fault != nullptr ? fault : ""};
  return instance;
}

}  // namespace weft::emulated

using namespace weft;
using namespace weft::emulated;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&fake_cublas());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) {
  return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() {
  return CUBLAS_VERSION;
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an invalid value";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  if (type != CUDA_R_32F && type != CUDA_R_16BF && type != CUDA_R_16F) return CUBLAS_STATUS_NOT_SUPPORTED;
  const DType dtype = type == CUDA_R_32F ? DType::f32 : type == CUDA_R_16BF ? DType::bf16 : DType::f16;
  ++fake_cublas().descriptors;
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{dtype, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &fake<Layout>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  ++fake_cublas().descriptors;
  *operation = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  delete &fake<Operation>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& op = fake<Operation>(operation);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(op.transa, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(op.transb, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(op.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(op.bias, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return assign(op.aux, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return assign(op.aux_ld, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET) return assign(op.multiprocessors, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete &fake<Preference>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  auto& wishes = fake<Preference>(preference);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(wishes.workspace_bytes, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(wishes.reductions, value, bytes);
  if (name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
    return assign(wishes.alignments.at(name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value, bytes);
  }
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Problem p{fake<Operation>(operation), fake<Layout>(a), fake<Layout>(b), fake<Layout>(c), fake<Layout>(d)};
  const auto& wishes = fake<Preference>(preference);
  ++fake_cublas().searches;
  *found = 0;
  if (requested < 1) return CUBLAS_STATUS_INVALID_VALUE;
  if (const cublasStatus_t status = p.validate(); status != CUBLAS_STATUS_SUCCESS) return status;
  if (p.d.dtype != DType::f32 && (wishes.reductions & ~uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) != 0) {
    fail("cuBLASLt was allowed to round partial sums to 16 bits");
  }

  // Kernels with GELU are taken to exist only for aligned operands.
  const Algorithm algorithm{p.identity(), wishes.alignments, std::min(wishes.workspace_bytes, kWorkspaceUsed)};
  const std::string& fault = fake_cublas().fault;
  if (fault == "no-algorithms" || (fault == "no-epilogues" && p.op.epilogue != CUBLASLT_EPILOGUE_DEFAULT) ||
      (p.op.has_aux() && !algorithm.is_aligned())) {
    return CUBLAS_STATUS_SUCCESS;
  }
  results[0] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Problem p{fake<Operation>(operation), fake<Layout>(a_layout), fake<Layout>(b_layout), fake<Layout>(c_layout),
                  fake<Layout>(d_layout)};
  if (const cublasStatus_t status = p.validate(); status != CUBLAS_STATUS_SUCCESS) return status;
  Algorithm algorithm{};
  if (algo != nullptr) std::memcpy(&algorithm, algo, sizeof(algorithm));
  const auto& alignments = algorithm.alignments;
  const size_t used = algorithm.workspace_bytes;
  if (!algorithm.serves(p.identity()) || !is_usable(a, p.a, alignments[0]) || !is_usable(b, p.b, alignments[1]) ||
      !is_usable(c, p.c, alignments[2]) || !is_usable(d, p.d, alignments[3]) || !has_usable_extras(p) || d == a ||
      d == b || (d == c && p.c != p.d) || workspace_bytes < used || reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
      (workspace_bytes > 0 && !is_device_memory(workspace, workspace_bytes))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  ++fake_cublas().matmuls;
  fake_cublas().last_epilogue = p.op.epilogue;
  fake_cublas().last_multiprocessors = p.op.multiprocessors;
  const std::string& fault = fake_cublas().fault;
  const bool is_wrong = fault == "wrong" || (fault == "wrong-gelu" && p.op.has_aux()) ||
                        (fault == "wrong-epilogues" && p.op.epilogue != CUBLASLT_EPILOGUE_DEFAULT);
  const float scale = *static_cast<const float*>(alpha) * (is_wrong ? 1.1F : 1.0F);
  const float keep = *static_cast<const float*>(beta);
  trace_product(p, keep != 0);
  if (settings().dry) return CUBLAS_STATUS_SUCCESS;
  enqueue(stream, [=] {
    if (used > 0) std::memset(workspace, 0xFF, used);
    compute(p, algorithm.is_aligned(), scale, keep, a, b, c, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}
