#pragma once

#include <array>
#include <functional>
#include <optional>

#include "comm/backend.hpp"
#include "kernels/arena.hpp"
#include "shard/slicing.hpp"

namespace weft {

// Holds this rank's slices of an update's gradient, in fp32 or fixed point, and lends them to the device by unit.
//
// With offload they are in host memory, and pass through stages on the device: the root's, and three that the blocks
// take in turn, so that one slice can come up and one go down while a third is added to. All arithmetic on the sum
// stays on the device, so offload changes no bit.
class GradientSum {
 public:
  using Visit = std::function<void(Range local, ConstTensor values)>;

  GradientSum(const Slicing& slicing, DType dtype, const Backend& backend, Arena& arena);

  DType dtype() const { return sum_.dtype; }

  // By the end of the update, its squares will be in the ExactSum `squared_norm`, unless that is absent.
  void begin_update(FixedPoint format, Tensor squared_norm);

  // Says that acquire() will want what earlier rounds added. Without this, the contents are undefined.
  void prefetch(int unit);
  Tensor acquire(int unit);

  // The round has been added. In the last one, `all_reduce` is whatever still works on the slice.
  void release(int unit);
  void release_finished(int unit, Ticket all_reduce);

  // Device work queued after this call follows all work on the sum.
  void end_update();

  // Shows the sum as fp32 on Backend::state_device(), once the device has been synchronised.
  void for_each_range(const Visit& visit) const;

  // Between updates the sum is free. Lends it as an array for Backend::state_device(), until the next one begins.
  Tensor borrow();

 private:
  struct Stage {
    Tensor buffer;
    int unit = -1;
    int64_t copy = 0;  // the last one from or to it
  };
  struct Finished {
    int unit;
    Ticket all_reduce;
  };

  Stage& stage_of(int unit) { return stages_[unit == kRootUnit ? 0 : 1 + (unit - 1) % 3]; }
  Tensor staged(int unit) { return stage_of(unit).buffer.flat({0, slicing_.local(unit).size()}); }
  void retire();
  void measure(ConstTensor sum) const;
  void as_floats(Device& device, Tensor buffer, ConstTensor sum, const Visit& visit) const;

  const Slicing& slicing_;
  const Backend& backend_;
  Tensor sum_;
  std::array<Stage, 4> stages_;
  Tensor device_floats_;  // these two show fixed point as fp32, a range at a time
  Tensor state_floats_;
  FixedPoint format_;
  Tensor squared_norm_;
  std::optional<Finished> finished_;  // the latest, whose all-reduce may still run
};

}  // namespace weft
