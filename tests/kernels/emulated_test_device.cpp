#include <gtest/gtest.h>

#include <map>

#include "emulated_cuda/emulator.hpp"
#include "kernels/cuda/cuda_device.hpp"
#include "test_device.hpp"

// With --gtest_repeat, the suite runs with blocks and threads forwards, then backwards, then in seeded orders. Every
// byte that a test reads back must be the same each time.
namespace weft::test {
namespace {

size_t digest = 0;  // of what the current test has downloaded

class RecordingDevice final : public cuda::CudaDevice {
 public:
  using CudaDevice::CudaDevice;

  void download(void* to, ConstTensor from) override {
    CudaDevice::download(to, from);
    synchronize();
    digest = 31 * digest + std::hash<std::string_view>()({static_cast<const char*>(to), size_t(from.bytes())});
  }
};

class SameInEveryOrder final : public ::testing::EmptyTestEventListener {
  void OnTestIterationStart(const ::testing::UnitTest& /*all*/, int iteration) override {
    if (iteration == 1) emulated::settings().order = {emulated::Order::last};
    if (iteration > 1) emulated::settings().order = {emulated::Order::seeded, static_cast<uint64_t>(iteration)};
  }

  void OnTestEnd(const ::testing::TestInfo& test) override {
    EXPECT_EQ(digests_.try_emplace(&test, digest).first->second, digest) << "the order of the threads changed a result";
    digest = 0;
  }

  std::map<const ::testing::TestInfo*, size_t> digests_;
};

}  // namespace

TestDevice open_test_device() {
  return {std::make_unique<RecordingDevice>(CudaOptions{})};
}

}  // namespace weft::test

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  ::testing::UnitTest::GetInstance()->listeners().Append(new weft::test::SameInEveryOrder);
  return RUN_ALL_TESTS();
}
