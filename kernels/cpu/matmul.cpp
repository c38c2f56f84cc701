#include "kernels/cpu/matmul.hpp"

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

namespace weft::cpu {
namespace {

using Layout = dnnl::memory::desc;

constexpr size_t kMostPrimitives = 256;
constexpr int64_t kAnySize = DNNL_RUNTIME_DIM_VAL;
constexpr int64_t kLeastFixedSize = 16;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// oneDNN tells a transpose by which stride is 1, so a matrix with one row or column must not have two such strides.
Operand unambiguous(Operand operand) {
  ConstTensor& stored = operand.stored;
  if (stored.cols == 1 && stored.stride == 1) {
    std::swap(stored.rows, stored.cols);
    operand.transposed = !operand.transposed;
  }
  if (stored.rows == 1) stored.stride = stored.cols + 1;
  return operand;
}

// The same type and orientation, with sizes that are given only when the primitive runs.
Operand of_any_size(Operand operand) {
  return {{nullptr, operand.stored.dtype, kAnySize, kAnySize, kAnySize}, operand.transposed};
}

Layout layout_of(const Operand& operand) {
  using Type = dnnl::memory::data_type;
  const int64_t stride = operand.stored.stride;
  return {{operand.rows(), operand.cols()},
          operand.stored.dtype == DType::f32 ? Type::f32 : Type::bf16,
          operand.transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

dnnl::memory memory_of(const Operand& operand) {
  return {layout_of(operand), engine(), const_cast<std::byte*>(operand.stored.data)};
}

struct Signature {
  Operand result;
  Operand left;
  Operand right;
  bool accumulate = false;

  using Key = std::array<int64_t, 10>;
  Key key() const {
    return {left.rows(),
            left.cols(),
            right.cols(),
            result.stored.stride,
            left.stored.stride,
            right.stored.stride,
            left.transposed,
            right.transposed,
            static_cast<int64_t>(left.stored.dtype),
            accumulate};
  }
};

struct Primitive {
  dnnl::matmul matmul;  // empty if there is no fast one
  Layout scratchpad;
};

// oneDNN 3 prefers its batch-reduce kernels even on AVX2, where they reach three quarters of its BLAS-like ones.
bool is_slow(std::string_view implementation) {
  return implementation.starts_with("ref") || (implementation.starts_with("brg") && implementation.ends_with("avx2"));
}

Primitive create(const Signature& signature) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (signature.accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  const Layout left = layout_of(signature.left);
  const Layout right = layout_of(signature.right);
  const Layout result = layout_of(signature.result);
  constexpr bool kAllowEmpty = true;
#if DNNL_VERSION_MAJOR >= 3
  dnnl::matmul::primitive_desc description(engine(), left, right, result, attributes, kAllowEmpty);
#else
  dnnl::matmul::primitive_desc description({left, right, result}, attributes, engine(), kAllowEmpty);
#endif
  if (!description) return {};
  while (is_slow(description.impl_info_str())) {
    if (!description.next_impl()) return {};
  }
  return {dnnl::matmul(description), description.scratchpad_desc()};
}

// On Arm, oneDNN gives the same numbers other meanings.
bool has_isa([[maybe_unused]] dnnl_cpu_isa_t isa) {
#ifdef __x86_64__
  return (dnnl_get_effective_cpu_isa() & isa) == isa;
#else
  return false;
#endif
}

}  // namespace

struct OneDnn::State {
  const Primitive& find(const Signature& signature) {
    const Signature::Key key = signature.key();
    if (const auto known = primitives.find(key); known != primitives.end()) return known->second;
    if (primitives.size() == kMostPrimitives) primitives.clear();
    return primitives.emplace(key, create(signature)).first->second;
  }

  bool run(const Primitive& primitive, const Signature& operands) {
    if (!primitive.matmul) return false;
    if (!scratchpad || scratchpad.get_desc().get_size() < primitive.scratchpad.get_size()) {
      scratchpad = dnnl::memory(primitive.scratchpad, engine());
    }
    primitive.matmul.execute(stream, {{DNNL_ARG_SRC, memory_of(operands.left)},
                                      {DNNL_ARG_WEIGHTS, memory_of(operands.right)},
                                      {DNNL_ARG_DST, memory_of(operands.result)},
                                      {DNNL_ARG_SCRATCHPAD, scratchpad}});
    stream.wait();
    return true;
  }

  dnnl::stream stream{engine()};
  std::map<Signature::Key, Primitive> primitives;
  dnnl::memory scratchpad;
};

OneDnn::OneDnn() : state_(std::make_unique<State>()) {}
OneDnn::~OneDnn() = default;

// A primitive of fixed sizes may be compiled for them, which takes about a millisecond. One of any size runs oneDNN's
// BLAS-like kernels, and serves every token count.
bool OneDnn::multiply(Tensor result, const Matmul& matmul) {
  if (result.rows == 1) result.stride = result.cols;
  const Signature exact{{result}, unambiguous(matmul.left), unambiguous(matmul.right), matmul.accumulate};
  const Signature general{of_any_size(exact.result), of_any_size(exact.left), of_any_size(exact.right),
                          matmul.accumulate};
  const bool fixed = matmul.recurs && std::min({result.rows, result.cols, exact.left.cols()}) >= kLeastFixedSize;
  if (state_->run(state_->find(fixed ? exact : general), exact)) return true;
  if (state_->run(state_->find(fixed ? general : exact), exact)) return true;
  if (matmul.left.stored.dtype != DType::f32) return false;
  throw Error("oneDNN {} has no fast fp32 matmul of {}x{} by {}x{}. Use a build of it with the matmul primitive",
              library_version(), result.rows, exact.left.cols(), exact.left.cols(), result.cols);
}

bool OneDnn::has_bf16_instructions() {
  return has_isa(dnnl_cpu_isa_avx512_core_bf16);
}

bool OneDnn::has_amx() {
  return has_isa(dnnl_cpu_isa_avx512_core_amx);
}

std::string OneDnn::library_version() {
  return fmt::format("{}.{}.{}", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
}

}  // namespace weft::cpu
