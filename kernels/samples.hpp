#pragma once

#include <deque>
#include <vector>

#include "kernels/device.hpp"

namespace weft {

// Seeded tensors for trying out a device, which live as long as this does. Two of these that get the same calls hold
// the same values, whatever their devices. Every call may wait for the device.
class Samples {
 public:
  explicit Samples(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  Tensor zeros(DType dtype, int64_t rows, int64_t cols);
  Tensor like(ConstTensor other) { return zeros(other.dtype, other.rows, other.cols); }

  // Uniform in [-bound, bound). A large tensor repeats itself after about a million values.
  Tensor random(DType dtype, int64_t rows, int64_t cols, float bound = 1);

  // i32[1, N].
  Tensor integers(const std::vector<int32_t>& values);
  std::vector<int32_t> random_ids(int64_t count, int64_t limit);

  Dropout dropout(float probability, int64_t rows);
  Scatter scatter(const std::vector<int32_t>& ids);
  Sequences sequences(const std::vector<int64_t>& lengths);

  // Causal, on the workload's sequences at full length, with q, k and v side by side in one matrix.
  AttentionInputs self_attention(const Workload& workload);

  // The values of a tensor, row by row.
  std::vector<double> read(ConstTensor tensor);

 private:
  uint32_t draw() { return mix32(++draws_ * kDropoutStep); }

  Device& device_;
  std::vector<Buffer> buffers_;
  std::deque<std::vector<int32_t>> offsets_;
  uint32_t draws_ = 0;
};

// The largest difference, as a share of the largest expected magnitude. Infinite if any value is not finite.
double disagreement(const std::vector<double>& actual, const std::vector<double>& expected);

// The disagreement that rounding can explain between two correct implementations of an op in this working type.
double rounding_allowance(DType dtype);

}  // namespace weft
