#include "kernels/cuda/runtime.hpp"

#include <nvtx3/nvToolsExt.h>

#include <exception>
#include <optional>
#include <thread>

#include "core/activity.hpp"
#include "core/text.hpp"
#include "kernels/cuda/canary.hpp"
#include "kernels/cuda/peak.hpp"
#include "kernels/gpu_sizes.hpp"

namespace weft {
namespace {

// A launch blocks, with no deadline, once about a thousand are queued. A lead of 384 keeps the GPU fed and the host in
// a wait that it controls, though a library's call may be several launches.
constexpr int64_t kMaxMarksAhead = 24;
constexpr int64_t kMaxLaunchesPerMark = 16;

// The driver stages smaller copies from pageable memory without waiting for the stream.
constexpr int64_t kStagedCopyBytes = 64 << 10;

// A wait for other ranks gets longer, so that the watchdog, which can name the rank at fault, speaks first.
constexpr double kPatienceWithPeers = 1.5;

cudaDeviceProp select_gpu(int ordinal) {
  check_cuda(cudaSetDevice(ordinal), "opening the GPU");
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return properties;
}

DeviceInfo describe(const cudaDeviceProp& gpu) {
  const auto memory = static_cast<int64_t>(gpu.totalGlobalMem);
  return {.kind = "cuda",
          .description = fmt::format("{}, sm_{}{}, {}", gpu.name, gpu.major, gpu.minor, format_bytes(memory)),
          .is_host = false,
          .logits_bytes = GpuKind{.memory_bytes = memory}.logits_bytes(),
          .matmuls =
              fmt::format("{} (sm_{}{}, {} multiprocessors)", gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount)};
}

// The matmuls of Hopper and Blackwell keep one block on each multiprocessor from start to end, so they take twice as
// long if a collective holds even one. Others lose only what it holds. A MIG slice has too few to spare.
int multiprocessors_beside(int reserved, const cudaDeviceProp& gpu) {
  const bool is_persistent = gpu.major == 9 || gpu.major == 10;
  return is_persistent && reserved > 0 && 2 * reserved < gpu.multiProcessorCount ? gpu.multiProcessorCount - reserved
                                                                                 : 0;
}

void mark_phase(const char* name) {
  if (name != nullptr) {
    nvtxRangePushA(name);
  } else {
    nvtxRangePop();
  }
}

bool is_pageable(const void* host) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, host), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

GpuKind kind_of(const Device& gpu) {
  const cudaDeviceProp& properties = dynamic_cast<const CudaRuntime&>(gpu).properties();
  return {properties.major * 10 + properties.minor, static_cast<int64_t>(properties.totalGlobalMem)};
}

CudaRuntime::CudaRuntime(const CudaOptions& options)
    : timeout_seconds_(options.timeout_seconds),
      properties_(select_gpu(options.ordinal)),
      info_(describe(properties_)),
      matmul_multiprocessors_(multiprocessors_beside(options.reserved_multiprocessors, properties_)) {
  launch_canary(stream());
  CudaRuntime::synchronize();
  activity::set_phase_hook(mark_phase);
}

double CudaRuntime::peak_flops(DType dtype) const {
  int ordinal = 0;
  int kilohertz = 0;
  check_cuda(cudaGetDevice(&ordinal), "cudaGetDevice");
  check_cuda(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, ordinal), "cudaDeviceGetAttribute");
  return gpu_peak_flops({.name = properties_.name,
                         .capability = properties_.major * 10 + properties_.minor,
                         .multiprocessors = properties_.multiProcessorCount,
                         .hertz = 1e3 * kilohertz},
                        dtype);
}

Buffer CudaRuntime::allocate(int64_t bytes, Memory memory) {
  const auto size = checked_cast<size_t>(std::max<int64_t>(bytes, 1));
  void* data = nullptr;
  const cudaError_t status = memory == Memory::device ? cudaMalloc(&data, size) : cudaMallocHost(&data, size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    if (memory == Memory::pinned) {
      throw Error("cannot pin {} of host memory. Give the job more memory, or lower --max-tokens.",
                  format_bytes(bytes));
    }
    size_t free = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    throw Error(
        "out of GPU memory: {} more is needed, and {} of {} is free, with {} in Weft's buffers. If another program "
        "holds some, give --reshard-after-forward --reduce-every micro-batch, so that the plan leaves more free. Or "
        "lower --max-tokens or "
        "--batch-size, or spread the model over more GPUs with --shard-size.",
        format_bytes(bytes), format_bytes(static_cast<int64_t>(free)), format_bytes(static_cast<int64_t>(total)),
        format_bytes(allocated_bytes_));
  }
  check_cuda(status, "allocating memory for the GPU");
  const int64_t counted = memory == Memory::device ? bytes : 0;
  allocated_bytes_ += counted;
  return {static_cast<std::byte*>(data), [this, memory, counted](std::byte* block) {
            allocated_bytes_ -= counted;
            release(block, memory);
          }};
}

// Freeing waits for every stream, with no deadline. During an error the queued work may never end, and the process is
// about to, so the memory is left to the driver.
void CudaRuntime::release(std::byte* data, Memory memory) noexcept {
  if (std::uncaught_exceptions() > 0 && (traffic_ != nullptr || cudaStreamQuery(compute_.stream()) != cudaSuccess))
    return;
  if (memory == Memory::device) {
    cudaFree(data);
  } else {
    cudaFreeHost(data);
  }
}

// A copy of pageable memory waits for the stream inside the driver, so these two first wait where there is a deadline.
void CudaRuntime::upload(Tensor to, const void* from) {
  if (to.empty()) return;
  if (to.bytes() > kStagedCopyBytes && is_pageable(from)) synchronize();
  check_cuda(cudaMemcpyAsync(to.data, from, to.bytes(), cudaMemcpyHostToDevice, stream()), "a copy to the GPU");
  mark();
}

void CudaRuntime::download(void* to, ConstTensor from) {
  if (from.empty()) return;
  if (is_pageable(to)) synchronize();
  check_cuda(cudaMemcpyAsync(to, from.data, from.bytes(), cudaMemcpyDeviceToHost, stream()), "a copy from the GPU");
}

void CudaRuntime::synchronize() {
  const int64_t end = compute_.mark();
  wait_until([&] { return compute_.reached(end); });
}

cudaStream_t CudaRuntime::stream() {
  if (launches_since_mark_ == kMaxLaunchesPerMark) mark();
  ++launches_since_mark_;
  return compute_.stream();
}

int64_t CudaRuntime::mark() {
  const int64_t behind = compute_.marked() - kMaxMarksAhead;
  if (behind > compute_.passed()) wait_until([&] { return compute_.reached(behind); });
  launches_since_mark_ = 0;
  return compute_.mark();
}

void CudaRuntime::wait_until(const std::function<bool()>& done) {
  std::optional<activity::Waiting> waiting;
  int64_t progress = -1;
  Stopwatch idle;
  try {
    while (!done()) {
      const PeerTraffic::State peers = traffic_ != nullptr ? traffic_->poll() : PeerTraffic::State{};
      const int64_t now = compute_.poll() + peers.finished;
      if (std::exchange(progress, now) != now) {
        activity::tick();
        idle = {};
      }
      if (peers.awaited.empty()) {
        waiting.reset();
      } else if (!waiting) {
        waiting.emplace();
      }
      if (timeout_seconds_ > 0 && idle.seconds() > timeout_seconds_ * (waiting ? kPatienceWithPeers : 1)) {
        if (!waiting) {
          throw Error(
              "the GPU has finished no work for {:.0f} s. Look for its faults in nvidia-smi and dmesg, or raise "
              "--heartbeat-timeout.",
              idle.seconds());
        }
        throw Error(
            "{} has not finished in {:.0f} s. Another rank's GPU or a link has stalled; NCCL_DEBUG=INFO shows "
            "the links.",
            peers.awaited, idle.seconds());
      }
      // The GPU idles from the end of this wait until the host has woken, so sleep only when it is long.
      if (idle.seconds() < 1) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
    }
  } catch (...) {
    if (traffic_ != nullptr) traffic_->abandon();
    throw;
  }
  activity::tick();
}

}  // namespace weft
