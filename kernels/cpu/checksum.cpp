#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/checksum.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/checksum-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

uint64_t checksum_of(ConstTensor x, int64_t first) {
  const int64_t words = x.dtype == DType::i64 ? 2 : 1;
  const Row<const std::byte> row{x.data, x.dtype};
  Checksum sum;
  for_each_vector(words * x.size(), [&](Span at) WEFT_INLINE { sum.add(row, at, checksum_keys(words * first, at)); });
  return sum.value();
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
namespace {

uint64_t on_this_thread(ConstTensor x, int64_t first) {
  return WEFT_SIMD(checksum_of)(x, first);
}

}  // namespace

void CpuDevice::checksum(Tensor sum, ConstTensor x, int64_t first) {
  team_.run(x.size(), [&](Worker worker) {
    const Range mine = worker.share(x.size(), kLineGrain);
    std::atomic_ref(*sum.as<uint64_t>())
        .fetch_add(on_this_thread(x.flat(mine), first + mine.begin), std::memory_order_relaxed);
  });
}

}  // namespace weft::cpu

uint64_t weft::host_checksum(ConstTensor x, int64_t first) {
  return cpu::on_this_thread(x, first);
}
#endif
