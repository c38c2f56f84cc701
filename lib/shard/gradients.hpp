#pragma once

#include <optional>
#include <vector>

#include "shard/gradient_sum.hpp"
#include "shard/replica_sum.hpp"

namespace weft {

struct GradientOptions {
  DType sum = DType::f32;    // or bf16, or i64 for fixed point
  DType wire = DType::f32;   // or bf16, inside the group
  bool reduce_once = false;  // each rank sums its own micro-batches' whole gradients, and the group reduces those
};

// Sums an update's gradient into this rank's slices. Each unit is reduced inside the group behind the next unit's
// compute. In the group's last round it then goes on to the other replicas, so it crosses the network once.
//
// The value of a sum in fixed point does not depend on the order of its terms. For that, the owner of a slice receives
// each micro-batch's part of it unsummed, and rounds it there: the traffic inside a group stays fp32. The other two
// options are not for such a sum.
class ShardedGradients final : public GradientSink {
 public:
  ShardedGradients(const Slicing& slicing, GradientOptions options, const Backend& backend, Arena& arena);

  // In update `number` the group will run `rounds` backward passes. The next two serve fixed point, as in
  // Ops::add_fixed_point. The squares of this rank's slices of the finished sum are added to `squared_norm`, unless
  // that is absent.
  void begin_update(int64_t number, int64_t rounds, FixedPoint format, Tensor faults, Tensor squared_norm);

  // The finished sum goes on through `replicas`, and carries `loss_scale`. With null it stays in the group.
  void set_replica_sum(const ReplicaSum* replicas, float loss_scale) {
    replicas_ = replicas;
    loss_scale_ = loss_scale;
  }

  UnitGradient open(int unit) override;
  void submit(int unit) override;

  // Collective, after the last round.
  void all_reduce_across_replicas();

  // Ends an update of which no group has begun the last round.
  void abandon_update() { settle(); }

  // Shows a local range of the sum as fp32 or bf16, in parts, on Backend::state_device(). Synchronise the device first.
  void for_each_range(Range local, const GradientSum::Visit& visit) const { sum_.for_each_range(local, visit); }

  DType dtype_between_replicas() const { return fixed_point() ? DType::i64 : DType::f32; }
  Tensor borrow() { return sum_.borrow(); }

  // While no update is under way: the buffer that open() gives. It may be a part of the sum.
  Tensor lend(int unit) { return sums_in_place(unit) ? sum_.acquire(unit) : buffer_of(unit); }

 private:
  struct InFlight {
    int unit;
    int64_t round;
    ConstTensor terms;  // of this rank's slice: the group's sum, or for fixed point or a unit in parts each rank's term
    Ticket ticket;
  };

  bool fixed_point() const { return sum_.dtype() == DType::i64; }
  bool sums_in_place(int unit) const;
  bool is_scattered(int unit) const { return slicing_.parts(unit) > 1 && slicing_.holders(unit) > 1; }
  bool is_first(int64_t round) const { return round == 0 || reduce_once_; }  // of those that reach the sum
  Tensor buffer_of(int unit) const;
  Tensor wire_buffer_of(int unit) const;
  Tensor place_of_total(int unit, int64_t round, Tensor otherwise);
  InFlight start_reduction(int unit);
  void settle();

  const Slicing& slicing_;
  const Backend& backend_;
  GradientSum sum_;
  bool reduce_once_;
  std::vector<Tensor> buffers_;       // whole units in fp32, by place; with reduce_once_, by unit
  std::vector<Tensor> wire_buffers_;  // by place: what is sent in bf16, or received for fixed point
  Tensor terms_;                      // these two serve a unit in parts: what is received, and its sum in fp32
  Tensor total_;
  FixedPoint format_;
  Tensor faults_;
  const ReplicaSum* replicas_ = nullptr;
  float loss_scale_ = 1;
  int64_t rounds_ = 0;
  int64_t round_ = 0;
  std::optional<InFlight> in_flight_;
};

}  // namespace weft
