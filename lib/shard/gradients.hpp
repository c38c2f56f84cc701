#pragma once

#include <array>
#include <optional>

#include "shard/gradient_sum.hpp"
#include "shard/replica_sum.hpp"

namespace weft {

// Sums an update's gradient into this rank's slices. Each unit is reduced inside the group behind the next unit's
// compute. In the group's last round it then goes on to the other replicas, so it crosses the network once.
//
// The sum is fp32, or else 64-bit fixed point, whose value does not depend on the order of its terms. For that, the
// owner of a slice receives each micro-batch's part of it unsummed, and rounds it there: the traffic inside a group
// stays fp32.
class ShardedGradients final : public GradientSink {
 public:
  ShardedGradients(const Slicing& slicing, bool fixed_point, const Backend& backend, Arena& arena);

  // The group will run `rounds` backward passes. The next two serve fixed point, as in Ops::add_fixed_point. The
  // squares of this rank's slices of the finished sum are added to `squared_norm`, unless that is absent.
  void begin_update(int64_t rounds, FixedPoint format, Tensor faults, Tensor squared_norm);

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

  // Shows the sum as fp32, one local range at a time, on Backend::state_device(). Synchronise the device first.
  void for_each_range(const GradientSum::Visit& visit) const { sum_.for_each_range(visit); }

  DType dtype() const { return sum_.dtype(); }
  Tensor borrow() { return sum_.borrow(); }

 private:
  struct InFlight {
    int unit;
    int64_t round;
    Ticket ticket;
  };

  bool fixed_point() const { return sum_.dtype() == DType::i64; }
  bool sums_in_place() const { return buffers_[0].empty(); }
  static size_t place_of(int unit) { return unit == kRootUnit ? 0 : 1 + unit % 2; }
  Tensor whole(const std::array<Tensor, 3>& buffers, int unit) const;
  Tensor reduced(int unit, int64_t round);
  void settle();

  const Slicing& slicing_;
  const Backend& backend_;
  GradientSum sum_;
  std::array<Tensor, 3> buffers_;   // whole units: the root's, and two that the blocks take in turn
  std::array<Tensor, 3> received_;  // the same, for fixed point
  FixedPoint format_;
  Tensor faults_;
  const ReplicaSum* replicas_ = nullptr;
  float loss_scale_ = 1;
  int64_t rounds_ = 0;
  int64_t round_ = 0;
  std::optional<InFlight> in_flight_;
};

}  // namespace weft
