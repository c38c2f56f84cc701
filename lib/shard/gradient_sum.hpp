#pragma once

#include <array>
#include <functional>
#include <optional>

#include "comm/backend.hpp"
#include "kernels/arena.hpp"
#include "shard/slicing.hpp"

namespace weft {

// Holds this rank's slices of an update's gradient, in fp32, bf16 or fixed point, and lends them to the device by unit.
//
// With offload they are in host memory, and pass through stages on the device: one for each resident unit, and three
// that the blocks take in turn, so that one slice can come up and one go down while a third is added to. All arithmetic
// on the sum stays on the device, so offload changes no bit.
class GradientSum {
 public:
  using Visit = std::function<void(Range local, ConstTensor values)>;

  GradientSum(const Slicing& slicing, DType dtype, const Backend& backend, Arena& arena);

  DType dtype() const { return sum_.dtype; }

  // By the end of the update, its squares will be in the ExactSum `squared_norm`, unless that is absent.
  void begin_update(int64_t number, FixedPoint format, Tensor squared_norm);

  // Says that acquire() will want what earlier rounds added. Without this, the contents are undefined.
  void prefetch(int unit);
  Tensor acquire(int unit);

  // Adds the fp32 or bf16 term of a round to a floating sum, or starts it with that. A sum in bf16 is rounded
  // stochastically.
  void add(int unit, ConstTensor term, bool first, int64_t round);

  // The same for the last round, if the other replicas' sums are still to be added. Returns where that is to be done,
  // which is in fp32: a sum in bf16 is rounded only afterwards, and alike on all replicas.
  Tensor add_for_replicas(int unit, ConstTensor term, bool first);

  // The round has been added. In the last one, `all_reduce` is whatever still works on `total`, which is the slice or
  // the result of add_for_replicas().
  void release(int unit);
  void release_finished(int unit, Tensor total, Ticket all_reduce);

  // Device work queued after this call follows all work on the sum.
  void end_update();

  // Shows a local range of the sum as fp32 or bf16 on Backend::state_device(), once the device has been synchronised.
  void for_each_range(Range local, const Visit& visit) const;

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
    Tensor total;
    Ticket all_reduce;
  };

  static constexpr int kTurns = 3;

  RoundingKey rounding_key(int unit, int64_t round) const;
  Stage& stage_of(int unit) { return stages_[slicing_.place_of(unit, kTurns)]; }
  Tensor staged(int unit) { return stage_of(unit).buffer.flat({0, slicing_.local(unit).size()}); }
  void retire();
  void measure(ConstTensor sum) const;
  void as_floats(Device& device, Tensor buffer, ConstTensor sum, const Visit& visit) const;

  const Slicing& slicing_;
  const Backend& backend_;
  Tensor sum_;
  std::vector<Stage> stages_;
  std::array<Tensor, 2> widened_;  // for slices of a bf16 sum, while they cross between replicas
  Tensor device_floats_;           // these two show fixed point as fp32, a range at a time
  Tensor state_floats_;
  int64_t update_ = 0;
  FixedPoint format_;
  Tensor squared_norm_;
  std::optional<Finished> finished_;  // the latest, whose all-reduce may still run
};

}  // namespace weft
