#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/combine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void combine_rows(Tensor y, const Mixture& mixture, const Dropout& dropout, ConstTensor residual, Range tokens) {
  const DropoutMask mask(dropout);
  const ConstTensor rows = mixture.rows;
  const int64_t active = mixture.places.cols;
  const int64_t pitch = rows.stride * size_of(rows.dtype);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int32_t* const places = mixture.places.as<int32_t>() + token * active;
    const float* const weights = mixture.weights.empty() ? nullptr : mixture.weights.as<float>() + token * active;
    const Row base = row_of(residual, token);
    const Row result = row_of(y, token);
    const uint32_t seed = mask.seed(token);
    for_each_vector(y.cols, [=](Span at) WEFT_INLINE {
      Floats sum = splat(0);
      for (int64_t k = 0; k < active; ++k) {
        const Row<const std::byte> term{rows.data + places[k] * pitch, rows.dtype};
        sum = hn::MulAdd(load(term, at), splat(weights != nullptr ? weights[k] : 1), sum);
      }
      if (mask) sum = sum * mask.along_row(seed, at.first);
      store(base ? sum + load(base, at) : sum, result, at);
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void CpuDevice::combine(Tensor y, const Mixture& mixture, const Dropout& dropout, ConstTensor residual) {
  team_.run(y.size() * mixture.places.cols,
            [&](Worker worker) { WEFT_SIMD(combine_rows)(y, mixture, dropout, residual, worker.share(y.rows)); });
}

}  // namespace weft::cpu
#endif
