#pragma once

#include <array>
#include <vector>

#include "kernels/device.hpp"

namespace weft {

enum class Use { weights, gradients, optimizer, gathered, activations, scratch, save_copy };
inline constexpr int kUseCount = static_cast<int>(Use::save_copy) + 1;

const char* name_of(Use use);

// Where every buffer of a run comes from, before its first update. An arena with no device only counts, so the memory
// plan is made by the same code that allocates.
class Arena {
 public:
  Arena() = default;
  explicit Arena(Device& device) : device_(&device) {}

  // A contiguous matrix with undefined contents, which lives as long as the arena.
  Tensor take(Use use, DType dtype, int64_t rows, int64_t cols, Memory memory = Memory::device);

  // The same for a flat array in ordinary host memory, which only the CPU's kernels may touch.
  Tensor take_on_host(Use use, DType dtype, int64_t size);

  // Counts device memory that is allocated elsewhere.
  void count(Use use, int64_t bytes) { bytes_.at(static_cast<size_t>(use)) += bytes; }

  int64_t bytes(Use use) const { return bytes_.at(static_cast<size_t>(use)); }
  int64_t device_bytes() const;

  // Host memory, pinned or not, besides that.
  int64_t host_bytes(Use use) const { return host_bytes_.at(static_cast<size_t>(use)); }
  int64_t host_bytes() const;
  int64_t pinned_bytes() const { return pinned_bytes_; }

 private:
  Device* device_ = nullptr;
  std::vector<Buffer> buffers_;
  std::array<int64_t, kUseCount> bytes_{};
  std::array<int64_t, kUseCount> host_bytes_{};
  int64_t pinned_bytes_ = 0;
};

}  // namespace weft
