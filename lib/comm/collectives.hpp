#pragma once

#include <memory>
#include <span>

#include "comm/mesh.hpp"
#include "comm/wire.hpp"
#include "kernels/copy_lane.hpp"

namespace weft {

// Stands for a collective that has been started. The default ticket stands for none.
struct Ticket {
  enum class Lane { shard, replica, tokens };
  Lane lane = Lane::shard;
  int64_t number = 0;  // counts a lane's collectives from 1

  // Waiting for this serves for both, if `earlier` is of the same lane.
  Ticket or_else(Ticket earlier) const { return number != 0 ? *this : earlier; }
};

// Collectives on flat tensors in device memory. Each starts after all device work queued so far, and runs beside what
// is queued later; its tensors must be left alone until wait(). The collectives of a lane finish in order, and one
// lane does not hold up another. All ranks of a communicator must start the same ones in the same order.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // The shard lane. With k ranks in the group, `whole` has k slices.

  // whole = every rank's slice.
  virtual Ticket all_gather(Tensor whole, ConstTensor slice) = 0;

  // slice = the sum over the group of this rank's slice of `whole`, which it may be. Both are fp32, or both bf16, and
  // then every addition is rounded.
  virtual Ticket reduce_scatter(Tensor slice, Tensor whole) = 0;

  // Slice i of `received` = this rank's slice of rank i's `whole`.
  virtual Ticket all_to_all(Tensor received, ConstTensor whole) = 0;

  // sent[i] goes to rank i, and received[i] comes from it. The sizes may differ, and be 0, but both ends must agree on
  // each. All have one type.
  virtual Ticket uneven_all_to_all(std::span<const Tensor> received, std::span<const Tensor> sent) = 0;

  // The shard lane's next collective follows that copy too, without holding up the device. Only GPUs have copies.
  virtual void follow(const CopyLane& /*copies*/, int64_t /*copy*/) {}

  // The replica lane. This is collective for the job, and comes once, before its first sum. From then on a rank's own
  // teams are known by their index among those of `teams` that it is in.
  virtual void connect_replicas(const std::vector<Team>& teams) = 0;

  // In place, on fp32 or i64: the sum over a team. All its members get the same bits.
  virtual Ticket all_reduce(int team, Tensor values) = 0;

  // The same on whole blocks of fp32, which cross as bf16 or int8.
  virtual Ticket all_reduce_coded(int team, Tensor values, const WireCoding& coding) = 0;

  // The token lane, on which the model waits for each exchange, so that none queues behind a gather of weights. This is
  // collective for the job, and takes Mesh::open_axis(). From then on the axis is known by the number that it returns.
  virtual int connect_axis(const Communicator& members, const Axis& axis) = 0;

  // As uneven_all_to_all(), among the members of an axis.
  virtual Ticket exchange_tokens(int axis, std::span<const Tensor> received, std::span<const Tensor> sent) = 0;

  // Device work queued after this call follows the ticket's collective. Only the CPU blocks here. A ticket may be
  // waited for late, or more than once.
  virtual void wait(Ticket ticket) = 0;
};

// For a device whose memory is the host's. Collective.
std::unique_ptr<Collectives> open_mpi_collectives(const Mesh& mesh);

}  // namespace weft
