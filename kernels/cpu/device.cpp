#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/activity.hpp"
#include "core/text.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/device.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

int64_t target_in_use() {
  return HWY_TARGET;
}

std::string instruction_set() {
  if (HWY_TARGET & (HWY_SVE2_128 | HWY_SVE_256 | HWY_SVE)) return fmt::format("SVE-{}", 32 * kLanes);
  if (HWY_TARGET & HWY_BASELINE_NEON) return "NEON";
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

// One core's fp32 FLOP/s: the best of several bursts of independent multiply-adds, each short enough to escape the
// scheduler.
double measure_core_flops() {
  constexpr int kChains = HWY_ARCH_ARM ? 24 : 12;  // more than units times latency, and fewer than registers
  constexpr int kSteps = 50'000;
  constexpr int kBursts = 40;
  volatile float opaque = 0.5F;  // keeps the compiler from folding the loop or dropping it
  double best = 0;
  for (int burst = 0; burst < kBursts; ++burst) {
    const Stopwatch watch;
    const Floats factor = splat(opaque);
    Floats chains[kChains];
#pragma GCC unroll 24
    for (Floats& chain : chains) chain = splat(opaque);
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
      for (Floats& chain : chains) chain = hn::MulAdd(factor, factor, chain);
    }
#pragma GCC unroll 24
    for (const Floats& chain : chains) opaque = hn::GetLane(hn::Min(hn::MaxOfLanes(kFloats, chain), factor));
    best = std::max(best, 2.0 * kLanes * kChains * kSteps / watch.seconds());
  }
  return best;
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

namespace {

// The output matrix is packed, and its gradient read and written, once for each chunk of logits. With so many rows for
// each thread, that takes a hundredth of the head's time.
constexpr int64_t kLogitsRowsPerThread = 384;
constexpr int64_t kLogitsBytes = int64_t{100} << 20;

// WEFT_CPU_PRODUCTS overrides the choice of kernels, so that all can be tested and timed on one processor.
std::string_view chosen_matmuls() {
  const char* setting = std::getenv("WEFT_CPU_PRODUCTS");
  const std::string_view choice = setting != nullptr ? setting : "";
  if (choice.empty() || choice == "onednn" || choice == "packed" || choice == "paired") return choice;
  throw Error("WEFT_CPU_PRODUCTS is '{}'. Set it to onednn, packed or paired, or leave it unset", choice);
}

bool library_takes(bool by_default) {
  return chosen_matmuls().empty() ? by_default : chosen_matmuls() == "onednn";
}

// On request, AVX2 emulates the instruction.
bool multiplies_pairs() {
  const int64_t target = WEFT_SIMD(target_in_use)();
  if (target == HWY_AVX3) return OneDnn::has_bf16_instructions() && chosen_matmuls() != "packed";
  return target == HWY_AVX2 && chosen_matmuls() == "paired";
}

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

CpuDevice::CpuDevice(int threads)
    : team_(threads),
      onednn_(threads),
      paired_(multiplies_pairs()),
      library_fp32_(library_takes(false)),
      library_bf16_(library_takes(OneDnn::has_amx()) && OneDnn::has_bf16_instructions()) {
  info_ = {.kind = "cpu",
           .description = fmt::format("{}, {}, {}, oneDNN {} with {} bf16", processor_name(),
                                      count_of(threads, "thread"), WEFT_SIMD(instruction_set)(),
                                      OneDnn::library_version(), paired_ || library_bf16_ ? "native" : "widened"),
           .is_host = true,
           .logits_bytes = kLogitsBytes,
           .matmuls = library_bf16_ ? "oneDNN " + OneDnn::library_version() + " on " + processor_name()
                                    : (paired_ ? "paired" : "packed"),
           .most_logits_rows = kLogitsRowsPerThread * threads};
}

double CpuDevice::peak_flops(DType dtype) const {
  const bool native = dtype == DType::bf16 && (paired_ || library_bf16_);
  if (native && OneDnn::has_amx()) return 0;
  if (core_flops_ == 0) core_flops_ = WEFT_SIMD(measure_core_flops)();
  return core_flops_ * team_.threads() * (native ? 2 : 1);
}

Buffer CpuDevice::allocate(int64_t bytes, Memory /*memory*/) {
  return allocate_host(bytes);
}

int64_t CpuDevice::scratch_floats(const Workload& workload) const {
  return std::max({linear_scratch(), attention_scratch(workload.length, workload.head_dim),
                   norm_scratch(workload.width), loss_scratch(workload.vocab_size)});
}

int64_t CpuDevice::scratch_bytes(const Workload& workload) const {
  return team_.bytes_for(scratch_floats(workload));
}

void CpuDevice::reserve(const Workload& workload) {
  team_.reserve(scratch_floats(workload));
}

void CpuDevice::upload(Tensor to, const void* from) {
  if (!to.empty()) std::memmove(to.data, from, to.bytes());
}

void CpuDevice::download(void* to, ConstTensor from) {
  if (!from.empty()) std::memmove(to, from.data, from.bytes());
}

}  // namespace weft::cpu

namespace weft {

std::unique_ptr<Device> open_cpu_device(int threads) {
  if (threads < 1) throw Error("a CPU device needs at least one thread, not {}", threads);
  return std::make_unique<cpu::CpuDevice>(threads);
}

}  // namespace weft
#endif
