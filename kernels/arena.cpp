#include "kernels/arena.hpp"

#include <numeric>

namespace weft {

const char* name_of(Use use) {
  constexpr std::array<const char*, kUseCount> names{"weights",        "gradients",   "optimizer",
                                                     "gathered units", "activations", "scratch"};
  return names.at(static_cast<size_t>(use));
}

Tensor Arena::take(Use use, DType dtype, int64_t rows, int64_t cols, Memory memory) {
  Tensor tensor{nullptr, dtype, rows, cols, cols};
  const int64_t size = round_up(tensor.bytes(), kBufferAlignment);
  if (memory == Memory::pinned) {
    pinned_bytes_ += size;
  } else {
    count(use, size);
  }
  if (device_ != nullptr && size > 0) tensor.data = buffers_.emplace_back(device_->allocate(size, memory)).get();
  return tensor;
}

int64_t Arena::device_bytes() const {
  return std::accumulate(bytes_.begin(), bytes_.end(), int64_t{0});
}

}  // namespace weft
