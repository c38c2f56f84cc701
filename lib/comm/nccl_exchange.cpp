#include "comm/exchange.hpp"
#include "comm/nccl_communicator.hpp"
#include "comm/nccl_sizes.hpp"
#include "core/activity.hpp"
#include "kernels/cuda/runtime.hpp"

namespace weft {
namespace {

constexpr int64_t kLargestNcclBytes = 64 << 20;

// Between two ranks an all-gather is an exchange.
class NcclExchange final : public PairExchange {
 public:
  NcclExchange(const Communicator& pair, CudaRuntime& gpu, const std::string& name)
      : gpu_(gpu),
        rank_(pair.rank()),
        buffer_(gpu.allocate(2 * kLargestNcclBytes, Memory::device)),
        pair_(pair, name, kGroupChannels) {
    settle();
  }

  int64_t largest_bytes() const override { return kLargestNcclBytes; }

  void run(int64_t bytes) override {
    const activity::Waiting waiting;
    std::byte* const whole = buffer_.get();
    pair_.check(ncclAllGather(whole + rank_ * bytes, whole, bytes / 4, ncclFloat32, pair_.get(), gpu_.stream()),
                "ncclAllGather");
    settle();
    const int64_t mark = gpu_.mark();
    gpu_.wait_until([&] { return pair_.ready() && gpu_.compute().reached(mark); });
  }

  void close() override {
    pair_.finalize();
    settle();
    pair_.destroy();
  }

 private:
  void settle() {
    gpu_.wait_until([&] { return pair_.ready(); });
  }

  CudaRuntime& gpu_;
  int rank_;
  Buffer buffer_;
  NcclCommunicator pair_;
};

}  // namespace

std::unique_ptr<PairExchange> open_nccl_exchange(const Communicator& pair, Device& device, const std::string& name) {
  return std::make_unique<NcclExchange>(pair, dynamic_cast<CudaRuntime&>(device), name);
}

}  // namespace weft
