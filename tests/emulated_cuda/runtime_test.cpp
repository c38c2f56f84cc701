// Finding and opening a GPU, and its memory.
#include <cstdlib>

#include "emulated_cuda/emulator.hpp"
#include "kernels/cuda/peak.hpp"
#include "kernels/gpu.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Runtime : public testing::Test {
 protected:
  void SetUp() override { unsetenv("CUDA_VISIBLE_DEVICES"); }
  void TearDown() override { emulated::settings() = saved_; }

 private:
  emulated::Settings saved_ = emulated::settings();
};

TEST_F(Runtime, AGpuKeepsItsIdentityWhateverIsVisible) {
  const std::vector<Gpu> all = probe_gpus().gpus;
  setenv("CUDA_VISIBLE_DEVICES", "3,1", 1);
  const std::vector<Gpu> some = probe_gpus().gpus;
  ASSERT_EQ(some.size(), 2);
  EXPECT_EQ(some[0].uuid, all.at(3).uuid);
  EXPECT_EQ(some[1].uuid, all.at(1).uuid);
  EXPECT_NE(some[0].uuid, some[1].uuid);
}

TEST_F(Runtime, AnOldDriverMakesAGpuUnusableUnlessItIsHidden) {
  emulated::settings().fault = "old-driver";
  EXPECT_TRUE(probe_gpus().unusable);
  EXPECT_THAT(probe_gpus().why_none, HasSubstr("supports CUDA 11.4"));
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_FALSE(probe_gpus().unusable);
  EXPECT_THAT(probe_gpus().why_none, HasSubstr("CUDA_VISIBLE_DEVICES"));
}

TEST_F(Runtime, AGpuThatTheBuildHasNoCodeForFailsWhenOpened) {
  emulated::settings().fault = "no-code";
  EXPECT_THAT([] { open_cuda_device({}); }, ThrowsMessage<Error>(HasSubstr("CMAKE_CUDA_ARCHITECTURES")));
}

TEST_F(Runtime, RunningOutOfMemoryGivesFiguresAndLeavesTheDeviceUsable) {
  {
    const std::unique_ptr<Device> device = open_cuda_device({});
    const Buffer first = device->allocate(3 << 20, Memory::device);
    emulated::settings().memory = emulated::live_device_bytes() + (1 << 20);
    EXPECT_THAT(
        [&] { device->allocate(2 << 20, Memory::device); },
        ThrowsMessage<Error>(AllOf(HasSubstr("2.00 MiB more"), HasSubstr("1.00 MiB of"), HasSubstr("--max-tokens"))));
    const Buffer second = device->allocate(1 << 20, Memory::device);
    device->zero({second.get(), DType::f32, 1, 4, 4});
    device->synchronize();
  }
  EXPECT_EQ(emulated::live_device_bytes(), 0);
}

// The expected figures are those of NVIDIA's data sheets.
TEST(PeakFlops, FollowsFromTheCard) {
  const auto teraflops = [](const GpuModel& gpu, DType dtype) { return gpu_peak_flops(gpu, dtype) / 1e12; };
  const GpuModel a100{"NVIDIA A100-SXM4-80GB", 80, 108, 1.41e9};
  const GpuModel h100{"NVIDIA H100 80GB HBM3", 90, 132, 1.98e9};
  EXPECT_NEAR(teraflops(a100, DType::bf16), 312, 0.5);
  EXPECT_NEAR(teraflops(a100, DType::f32), 19.5, 0.1);
  EXPECT_NEAR(teraflops(h100, DType::bf16), 989, 0.5);
  EXPECT_NEAR(teraflops(h100, DType::f32), 67, 0.5);
  EXPECT_NEAR(teraflops({"NVIDIA H100 PCIe", 90, 114, 1.755e9}, DType::f16), 756, 0.5);
  EXPECT_NEAR(teraflops({"Tesla V100-SXM2-32GB", 70, 80, 1.53e9}, DType::f16), 125, 0.5);
  EXPECT_NEAR(teraflops({"NVIDIA GeForce RTX 4090", 89, 128, 2.52e9}, DType::bf16), 165, 0.5);
  EXPECT_EQ(teraflops({"A card to come", 130, 200, 2e9}, DType::bf16), 0);
}

}  // namespace
}  // namespace weft
