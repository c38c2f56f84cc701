#include "kernels/cuda/matmul.hpp"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <map>
#include <optional>

#include "core/activity.hpp"
#include "core/handle.hpp"
#include "kernels/gpu_sizes.hpp"

// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for d^T = b^T a^T: its A
// is our b, its B is our a, and its bias has one element for each of our columns.
namespace weft::cuda {
namespace {

// The cache starts again when it has this many, about 15 MB.
constexpr size_t kMaxShapes = 16384;

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;
using Plan = std::optional<cublasLtMatmulAlgo_t>;  // empty if there is no algorithm
using ShapeKey = std::array<int64_t, 21>;

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) throw Error("{} failed: {}", what, cublasLtGetStatusString(status));
}

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

int64_t leading_dimension(ConstTensor matrix) {
  return std::max(matrix.stride, matrix.cols);
}

// Of every row, in bytes, up to 256.
uint32_t alignment(ConstTensor matrix) {
  const auto pitch = static_cast<uintptr_t>(matrix.rows > 1 ? matrix.stride * size_of(matrix.dtype) : 0);
  const uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.data) | pitch | 256;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

Layout layout_of(ConstTensor matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(
      cublasLtMatrixLayoutCreate(&layout, cuda_type(matrix.dtype), matrix.cols, matrix.rows, leading_dimension(matrix)),
      "cublasLtMatrixLayoutCreate");
  return Layout(layout);
}

template <class Value>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t name, Value value) {
  check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), name, static_cast<const void*>(&value), sizeof(Value)),
               "cublasLtMatmulDescSetAttribute");
}

template <class Value>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(Value)),
               "cublasLtMatmulPreferenceSetAttribute");
}

cublasLtEpilogue_t epilogue_of(const Matmul& matmul) {
  const bool bias = !matmul.bias.empty();
  if (matmul.fusion == Fusion::gelu) return bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  if (matmul.fusion == Fusion::gelu_gradient) return CUBLASLT_EPILOGUE_DGELU;
  return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// CUBLAS_COMPUTE_32F keeps fp32 operands in fp32: it does not allow TF32. The bias and the extra tensor have d's
// type, which is the default for both.
Operation operation_of(const Matmul& matmul, int multiprocessors) {
  cublasLtMatmulDesc_t handle = nullptr;
  check_cublas(cublasLtMatmulDescCreate(&handle, CUBLAS_COMPUTE_32F, CUDA_R_32F), "cublasLtMatmulDescCreate");
  Operation operation(handle);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, matmul.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, matmul.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(matmul));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, multiprocessors);
  if (matmul.fusion != Fusion::none) {
    set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading_dimension(matmul.extra));
  }
  return operation;
}

// A call reads its descriptor before it returns, so the next may change these.
void point_at_extras(const Operation& operation, const Matmul& matmul) {
  if (!matmul.bias.empty()) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.data);
  if (matmul.fusion != Fusion::none)
    set<void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, matmul.extra.data);
}

// The library wants a c even if it does not read it.
ConstTensor addend_of(const Matmul& matmul) {
  return matmul.c.empty() ? ConstTensor(matmul.d) : matmul.c;
}

// All matmuls with one key, in the library's terms.
struct Shape {
  Shape(const Matmul& matmul, int multiprocessors)
      : operation(operation_of(matmul, multiprocessors)),
        a(layout_of(matmul.b)),
        b(layout_of(matmul.a)),
        c(layout_of(addend_of(matmul))),
        d(layout_of(matmul.d)) {}

  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  Layout d;
  std::optional<Plan> plan;  // once it has been searched for
};

ShapeKey key_of(const Matmul& matmul, int multiprocessors) {
  const ConstTensor c = addend_of(matmul);
  return {multiprocessors,
          matmul.d.rows,
          matmul.d.cols,
          matmul.depth(),
          matmul.a_transposed,
          matmul.b_transposed,
          epilogue_of(matmul),
          static_cast<int64_t>(matmul.a.dtype),
          static_cast<int64_t>(matmul.d.dtype),
          matmul.a.stride,
          matmul.b.stride,
          c.stride,
          matmul.d.stride,
          matmul.extra.stride,
          alignment(matmul.a),
          alignment(matmul.b),
          alignment(c),
          alignment(matmul.d),
          alignment(matmul.bias),
          alignment(matmul.extra),
          c.data == matmul.d.data};
}

Plan find_plan(cublasLtHandle_t library, const Matmul& matmul, const Shape& shape, int64_t workspace_bytes) {
  point_at_extras(shape.operation, matmul);
  cublasLtMatmulPreference_t handle = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&handle), "cublasLtMatmulPreferenceCreate");
  const Preference preference(handle);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(matmul.b));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(matmul.a));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(addend_of(matmul)));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(matmul.d));
  // Both schemes add the parts of a split sum in a fixed order. The second rounds each to d's type.
  set<uint32_t>(
      preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE |
          (matmul.d.dtype == DType::f32 ? CUBLASLT_REDUCTION_SCHEME_INPLACE : CUBLASLT_REDUCTION_SCHEME_NONE));

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(library, shape.operation.get(), shape.a.get(), shape.b.get(), shape.c.get(),
                                     shape.d.get(), preference.get(), 1, &best, &found);
  // A fusion that a version does not have for these types may count as an invalid value.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
      (status == CUBLAS_STATUS_INVALID_VALUE && matmul.fusion != Fusion::none)) {
    return {};
  }
  check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
  return found > 0 && best.state == CUBLAS_STATUS_SUCCESS ? Plan(best.algo) : Plan();
}

// A search takes as long as dozens of launches, and in translation nearly every micro-batch has a new number of tokens.
// So the search is for that number rounded up to five significant bits, and its algorithm serves all that round alike.
Matmul with_round_token_count(Matmul matmul) {
  const int64_t tokens = matmul.a.rows;
  const int64_t rounded =
      round_up(tokens, std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))) / 16, 1));
  matmul.a.rows = rounded;
  if (matmul.a_transposed) {
    matmul.b.rows = rounded;
  } else {
    matmul.d.rows = rounded;
    if (!matmul.c.empty()) matmul.c.rows = rounded;
  }
  return matmul;
}

}  // namespace

struct CublasLt::State {
  Shape& shape_of(const Matmul& matmul);
  const Plan& plan_for(const Matmul& matmul);
  cublasStatus_t run(const Matmul& matmul, const Plan& plan);

  CudaRuntime* runtime = nullptr;
  int64_t workspace_bytes = 0;
  Buffer workspace;
  Handle<cublasLtHandle_t, cublasLtDestroy> library;
  std::map<ShapeKey, Shape> shapes;
};

CublasLt::CublasLt(CudaRuntime& runtime) : state_(std::make_unique<State>()) {
  state_->runtime = &runtime;
  state_->workspace_bytes = kind_of(runtime).matmul_workspace_bytes();
  state_->workspace = runtime.allocate(state_->workspace_bytes, Memory::device);
  cublasLtHandle_t library = nullptr;
  check_cublas(cublasLtCreate(&library), "cublasLtCreate");
  state_->library = decltype(state_->library)(library);
}

CublasLt::~CublasLt() = default;

size_t CublasLt::version() {
  return cublasLtGetVersion();
}

int64_t CublasLt::workspace_bytes() const {
  return state_->workspace_bytes;
}

std::string CublasLt::drop_epilogue() {
  if (std::exchange(takes_fusions_, false)) return "cuBLASLt's fused GELU";
  return std::exchange(takes_biases_, false) ? "cuBLASLt's fused bias" : "";
}

// The heuristic sees neither beta nor the operands, so its algorithm may yet be refused. One that was found for another
// shape may also count as an impossible configuration, which is an invalid value.
bool CublasLt::try_run(const Matmul& matmul) {
  if ((matmul.fusion != Fusion::none && !takes_fusions_) || (!matmul.bias.empty() && !takes_biases_)) return false;
  if (state_->shapes.size() >= kMaxShapes) state_->shapes.clear();
  const Matmul rounded = with_round_token_count(matmul);
  cublasStatus_t status = state_->run(matmul, state_->plan_for(rounded));
  if (rounded.a.rows != matmul.a.rows &&
      (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)) {
    status = state_->run(matmul, state_->plan_for(matmul));
  }
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check_cublas(status, "cublasLtMatmul");
  activity::tick();
  return true;
}

Shape& CublasLt::State::shape_of(const Matmul& matmul) {
  const int multiprocessors = runtime->matmul_multiprocessors();
  return shapes.try_emplace(key_of(matmul, multiprocessors), matmul, multiprocessors).first->second;
}

const Plan& CublasLt::State::plan_for(const Matmul& matmul) {
  Shape& shape = shape_of(matmul);
  return shape.plan ? *shape.plan : shape.plan.emplace(find_plan(library.get(), matmul, shape, workspace_bytes));
}

cublasStatus_t CublasLt::State::run(const Matmul& matmul, const Plan& plan) {
  if (!plan) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Shape& shape = shape_of(matmul);
  point_at_extras(shape.operation, matmul);
  const float alpha = matmul.alpha;
  const float beta = matmul.c.empty() ? 0 : matmul.beta;
  return cublasLtMatmul(library.get(), shape.operation.get(), &alpha, matmul.b.data, shape.a.get(), matmul.a.data,
                        shape.b.get(), &beta, addend_of(matmul).data, shape.c.get(), matmul.d.data, shape.d.get(),
                        &*plan, workspace.get(), workspace_bytes, runtime->stream());
}

}  // namespace weft::cuda
