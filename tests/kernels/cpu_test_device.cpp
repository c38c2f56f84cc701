#include <hwy/targets.h>

#include <cstdlib>

#include "test_device.hpp"

namespace weft::test {

// WEFT_TEST_THREADS gives the number of threads. WEFT_TEST_SIMD=avx2 or baseline withholds the wider instruction sets.
// On Arm both leave NEON.
TestDevice open_test_device() {
  if (const char* simd = std::getenv("WEFT_TEST_SIMD")) {
    const int64_t emulated = HWY_EMU128 | HWY_SCALAR;
    const int64_t allowed = std::string_view(simd) == "avx2" ? HWY_AVX2 | emulated : emulated;
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & allowed);
  }
  const char* threads = std::getenv("WEFT_TEST_THREADS");
  auto device = open_cpu_device(threads != nullptr ? std::stoi(threads) : 1);
  fmt::print("Testing {}\n", device->info().description);
  return {std::move(device)};
}

}  // namespace weft::test
