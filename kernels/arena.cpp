#include "kernels/arena.hpp"

#include <numeric>

#include "kernels/cpu/memory.hpp"

namespace weft {
namespace {

// For a tensor that is only counted. Views are cut from it, and no offset may be added to null.
std::byte* nowhere() {
  return reinterpret_cast<std::byte*>(kBufferAlignment);
}

}  // namespace

const char* name_of(Use use) {
  constexpr std::array<const char*, kUseCount> names{"weights",     "gradients", "optimizer",      "gathered units",
                                                     "activations", "scratch",   "copy for saving"};
  return names.at(static_cast<size_t>(use));
}

Tensor Arena::take(Use use, DType dtype, int64_t rows, int64_t cols, Memory memory) {
  Tensor tensor{nullptr, dtype, rows, cols, cols};
  const int64_t size = round_up(tensor.bytes(), kBufferAlignment);
  if (memory == Memory::pinned) {
    pinned_bytes_ += size;
    host_bytes_.at(static_cast<size_t>(use)) += size;
  } else {
    count(use, size);
  }
  if (size == 0) return tensor;
  tensor.data = device_ == nullptr ? nowhere() : buffers_.emplace_back(device_->allocate(size, memory)).get();
  return tensor;
}

Tensor Arena::take_on_host(Use use, DType dtype, int64_t size) {
  Tensor tensor{nullptr, dtype, 1, size, size};
  const int64_t bytes = round_up(tensor.bytes(), kBufferAlignment);
  host_bytes_.at(static_cast<size_t>(use)) += bytes;
  if (bytes == 0) return tensor;
  tensor.data = device_ == nullptr ? nowhere() : buffers_.emplace_back(cpu::allocate_host(bytes)).get();
  return tensor;
}

int64_t Arena::host_bytes() const {
  return std::accumulate(host_bytes_.begin(), host_bytes_.end(), int64_t{0});
}

int64_t Arena::device_bytes() const {
  return std::accumulate(bytes_.begin(), bytes_.end(), int64_t{0});
}

}  // namespace weft
