// Checksums, as kernels/checksum.hpp defines them.
#if defined(WEFT_CHECKSUM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CHECKSUM_INL
#undef WEFT_CHECKSUM_INL
#else
#define WEFT_CHECKSUM_INL
#endif

#include <atomic>

#include "kernels/checksum.hpp"
#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// For a row that begins at position `first`.
HWY_INLINE Words checksum_keys(int64_t first, Span at) {
  return lane_numbers(kWords) * splat_word(kChecksumKeyStep) + splat_word(checksum_key(first + at.first));
}

class Checksum {
 public:
  HWY_INLINE Checksum() : sum_(hn::Zero(Tag())) {}

  // Loading as fp32 or bf16 changes no bit, whatever the elements are.
  template <class Byte>
  HWY_INLINE void add(Row<Byte> row, Span at, Words keys) {
    const Row<Byte> bits{row.data, size_of(row.dtype) == 2 ? DType::bf16 : DType::f32};
    const Words words = hn::BitCast(kWords, load(bits, at));
    sum_ = sum_ + hn::MulEven(words, keys);
#if HWY_TARGET != HWY_SCALAR
    sum_ = sum_ + hn::MulEven(odd_lanes(words), odd_lanes(keys));
#endif
  }

  HWY_INLINE uint64_t value() const { return hn::GetLane(hn::SumOfLanes(Tag(), sum_)); }

 private:
  using Tag = hn::ScalableTag<uint64_t>;

#if HWY_TARGET != HWY_SCALAR
  static HWY_INLINE Words odd_lanes(Words x) { return hn::BitCast(kWords, hn::ShiftRight<32>(hn::BitCast(Tag(), x))); }
#endif

  hn::Vec<Tag> sum_;
};

// One thread's pass over an array of the optimizer's state. With null `sums` it computes no checksum, which is what
// guard_bench compares with.
class GuardedRow {
 public:
  HWY_INLINE GuardedRow(Row<std::byte> values, uint64_t* sums) : row(values), sums_(sums) {}

  HWY_INLINE void replace(Floats x, Span at, Words keys) {
    if (sums_ == nullptr) return store(x, row, at);
    found_.add(row, at, keys);
    store(x, row, at);
    left_.add(row, at, keys);
  }

  HWY_INLINE void report() const {
    if (sums_ == nullptr) return;
    std::atomic_ref(sums_[0]).fetch_add(found_.value(), std::memory_order_relaxed);
    std::atomic_ref(sums_[1]).fetch_add(left_.value(), std::memory_order_relaxed);
  }

  Row<std::byte> row;

 private:
  uint64_t* sums_;
  Checksum found_;
  Checksum left_;
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
