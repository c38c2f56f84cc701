// Vectors of fp32, and their loads and stores in any floating type. Like every *-inl.hpp, this header is compiled once
// for each instruction set, which the guard follows.
#if defined(WEFT_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_INL
#undef WEFT_SIMD_INL
#else
#define WEFT_SIMD_INL
#endif

#include <hwy/highway.h>

#include <cstring>

#include "kernels/cpu/vector_length.hpp"
#include "kernels/dropout.hpp"
#include "kernels/half.hpp"

// For the body of a loop over vectors, which must be inlined for its lane count to be a constant.
#define WEFT_INLINE HWY_ATTR __attribute__((always_inline))

// The version of a function for this processor's instruction set.
#define WEFT_SIMD(function)                                                                       \
  ([] {                                                                                           \
    HWY_EXPORT(function);                                                                         \
    return vector_length_fits() ? HWY_DYNAMIC_DISPATCH(function) : HWY_STATIC_DISPATCH(function); \
  }())

#if defined(WEFT_SVE) && HWY_TARGET == WEFT_SVE
#include "kernels/cpu/sve-inl.hpp"
#else
namespace weft::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
}
#endif

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;
inline constexpr FloatTag kFloats;
inline constexpr WordTag kWords;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) {
  return hn::Set(kFloats, value);
}
HWY_INLINE Words splat_word(uint32_t value) {
  return hn::Set(kWords, value);
}
// 0, 1, 2, ... Highway's Iota() builds them anew, lane by lane, at every use.
template <class Tag>
HWY_INLINE hn::Vec<Tag> lane_numbers(Tag tag) {
  static constexpr hn::TFromD<Tag> kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(kLanes <= std::ssize(kNumbers));
  return hn::LoadU(tag, kNumbers);
}

HWY_INLINE float sum_of(Floats x) {
  return hn::GetLane(hn::SumOfLanes(kFloats, x));
}
HWY_INLINE float max_of(Floats x) {
  return hn::GetLane(hn::MaxOfLanes(kFloats, x));
}

// The elements of a row that one vector holds.
struct Span {
  int64_t first;
  int64_t count;
};

// Calls body(Span) along a row. The last vector may be partial, but runs the same arithmetic.
template <class Body>
HWY_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) body(Span{first, kLanes});
  if (first < size) body(Span{first, size - first});
}

// x within the span, and `padding` in the lanes beyond it.
HWY_INLINE Floats padded(Floats x, Span span, float padding) {
  return span.count == kLanes ? x : hn::IfThenElse(hn::FirstN(kFloats, span.count), x, splat(padding));
}

// The type is tested at each access. The branch is always predicted, and saves compiling every op once for each type.
template <class Byte>
struct Row {
  Byte* data;
  DType dtype;

  explicit operator bool() const { return data != nullptr; }
};

// A row of an absent tensor is false.
template <class Byte>
HWY_INLINE Row<Byte> row_of(const TensorView<Byte>& tensor, int64_t row, int64_t first_col = 0) {
  if (tensor.empty()) return {nullptr, tensor.dtype};
  return {tensor.data + (row * tensor.stride + first_col) * size_of(tensor.dtype), tensor.dtype};
}
HWY_INLINE Row<std::byte> row_of(float* data) {
  return {reinterpret_cast<std::byte*>(data), DType::f32};
}

// The processor's own prefetcher loses track of short rows that lie far apart. The row may be past the view's end,
// where the next block usually is.
template <class Byte>
HWY_INLINE void prefetch_row(const TensorView<Byte>& tensor, int64_t row, Range cols) {
  constexpr int64_t kCacheLine = 64;
  if (tensor.empty()) return;
  const int64_t size = size_of(tensor.dtype);
  const uintptr_t start = reinterpret_cast<uintptr_t>(tensor.data) + (row * tensor.stride + cols.begin) * size;
  for (int64_t i = 0; i < cols.size() * size; i += kCacheLine) __builtin_prefetch(reinterpret_cast<void*>(start + i));
}

namespace storage {

using HalfTag = hn::Rebind<uint16_t, FloatTag>;
using Float16Tag = hn::Rebind<hwy::float16_t, FloatTag>;

// Highway's emulated fp16 neither rounds nor keeps infinities.
inline constexpr bool kHardwareFloat16 = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

HWY_INLINE Floats load(const std::byte* data, DType dtype, int64_t first) {
  if (dtype == DType::f32) return hn::LoadU(kFloats, reinterpret_cast<const float*>(data) + first);
  const uint16_t* halves = reinterpret_cast<const uint16_t*>(data) + first;
  const auto bits = hn::LoadU(HalfTag(), halves);
  if (HWY_LIKELY(dtype == DType::bf16)) return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
  if constexpr (kHardwareFloat16) return hn::PromoteTo(kFloats, hn::BitCast(Float16Tag(), bits));
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = f16_to_float(halves[i]);
  return hn::LoadU(kFloats, lanes);
}

HWY_INLINE void store(Floats x, std::byte* data, DType dtype, int64_t first) {
  if (dtype == DType::f32) return hn::StoreU(x, kFloats, reinterpret_cast<float*>(data) + first);
  uint16_t* halves = reinterpret_cast<uint16_t*>(data) + first;
  if (HWY_LIKELY(dtype == DType::bf16)) {
    const Words bits = hn::BitCast(kWords, x);
    const Words rounded = hn::ShiftRight<16>(bits + splat_word(0x7FFF) + (hn::ShiftRight<16>(bits) & splat_word(1)));
    const Words result = hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(x)), splat_word(0x7FFF), rounded);
    hn::StoreU(hn::DemoteTo(HalfTag(), hn::BitCast(hn::RebindToSigned<FloatTag>(), result)), HalfTag(), halves);
  } else if constexpr (kHardwareFloat16) {
    hn::StoreU(hn::BitCast(HalfTag(), hn::DemoteTo(Float16Tag(), x)), HalfTag(), halves);
  } else {
    float lanes[kLanes];
    hn::StoreU(x, kFloats, lanes);
    for (int64_t i = 0; i < kLanes; ++i) halves[i] = float_to_f16(lanes[i]);
  }
}

inline HWY_NOINLINE void load_partial(float* lanes, const std::byte* data, DType dtype, Span span) {
  float buffer[kLanes] = {};
  std::memcpy(buffer, data + span.first * size_of(dtype), span.count * size_of(dtype));
  hn::StoreU(load(reinterpret_cast<const std::byte*>(buffer), dtype, 0), kFloats, lanes);
}

inline HWY_NOINLINE void store_partial(const float* lanes, std::byte* data, DType dtype, Span span) {
  float buffer[kLanes];
  store(hn::LoadU(kFloats, lanes), reinterpret_cast<std::byte*>(buffer), dtype, 0);
  std::memcpy(data + span.first * size_of(dtype), buffer, span.count * size_of(dtype));
}

}  // namespace storage

// Lanes beyond the span are zero.
template <class Byte>
HWY_INLINE Floats load(Row<Byte> row, Span span) {
  if (span.count == kLanes) return storage::load(row.data, row.dtype, span.first);
  float lanes[kLanes];
  storage::load_partial(lanes, row.data, row.dtype, span);
  return hn::LoadU(kFloats, lanes);
}

HWY_INLINE void store(Floats x, Row<std::byte> row, Span span) {
  if (span.count == kLanes) return storage::store(x, row.data, row.dtype, span.first);
  float lanes[kLanes];
  hn::StoreU(x, kFloats, lanes);
  storage::store_partial(lanes, row.data, row.dtype, span);
}

// Whole vectors, for scratch memory.
HWY_INLINE Floats load(const float* data) {
  return hn::LoadU(kFloats, data);
}
HWY_INLINE void store(Floats x, float* data) {
  hn::StoreU(x, kFloats, data);
}

// mix32() of each lane.
HWY_INLINE Words mixed(Words x) {
  x = (x ^ hn::ShiftRight<16>(x)) * splat_word(kMix32First);
  x = (x ^ hn::ShiftRight<15>(x)) * splat_word(kMix32Second);
  return x ^ hn::ShiftRight<16>(x);
}

// Dropout's mask, as kernels/dropout.hpp defines it.
class DropoutMask {
 public:
  explicit DropoutMask(const Dropout& dropout)
      : dropout_(dropout), threshold_(dropout.threshold()), scale_(dropout.scale()), active_(threshold_ > 0) {}

  explicit operator bool() const { return active_; }

  uint32_t seed(int64_t row, int64_t head = 0) const {
    if (!active_) return 0;
    return dropout_row_seed(dropout_.row_keys.as<uint32_t>()[row], dropout_.site,
                            dropout_.first_head + static_cast<uint32_t>(head));
  }

  // 0 or the scale, for consecutive columns of one row.
  HWY_INLINE Floats along_row(uint32_t seed, int64_t first_col) const {
    const Words lane_steps = lane_numbers(kWords) * splat_word(kDropoutStep);
    return factors(lane_steps + splat_word(seed + static_cast<uint32_t>(first_col) * kDropoutStep));
  }

  // The same for one column of several rows.
  HWY_INLINE Floats down_column(Words seeds, int64_t col) const {
    return factors(seeds + splat_word(static_cast<uint32_t>(col) * kDropoutStep));
  }

 private:
  HWY_INLINE Floats factors(Words x) const {
    return hn::IfThenZeroElse(hn::RebindMask(kFloats, mixed(x) < splat_word(threshold_)), splat(scale_));
  }

  Dropout dropout_;
  uint32_t threshold_;
  float scale_;
  bool active_;
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
