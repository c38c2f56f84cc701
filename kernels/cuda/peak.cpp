#include "kernels/cuda/peak.hpp"

namespace weft {
namespace {

// Tensor cores of these cards are rated at a clock below their highest, and published figures of utilisation use that
// rating. The count of multiprocessors tells the variants apart, and scales the rating down to a MIG instance.
struct Rating {
  std::string_view name;  // the first match holds
  int multiprocessors;
  double flops;
};
constexpr Rating kRatings[] = {{"H100 PCIe", 114, 756e12}, {"H100 NVL", 132, 835e12}, {"H200 NVL", 132, 835e12},
                               {"H100", 132, 989e12},      {"H200", 132, 989e12},     {"GB200", 152, 2500e12},
                               {"B200", 148, 2250e12}};

// Per multiprocessor and cycle. GeForce cards sum in fp32 at half the rate of their professional twins.
int tensor_flops_per_cycle(const GpuModel& gpu) {
  const bool geforce = gpu.name.find("GeForce") != std::string_view::npos;
  switch (gpu.capability) {
    case 70:
      return 1024;
    case 75:
    case 86:
    case 89:
    case 120:
      return geforce ? 512 : 1024;
    case 80:
      return 2048;
    default:
      return 0;
  }
}

}  // namespace

double gpu_peak_flops(const GpuModel& gpu, DType dtype) {
  const double cycles = gpu.multiprocessors * gpu.hertz;
  if (dtype == DType::f32) return cycles * (gpu.capability <= 80 ? 128 : 256);
  for (const Rating& rating : kRatings) {
    if (gpu.name.find(rating.name) != std::string_view::npos) {
      return rating.flops * gpu.multiprocessors / rating.multiprocessors;
    }
  }
  return cycles * tensor_flops_per_cycle(gpu);
}

}  // namespace weft
