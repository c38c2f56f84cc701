#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "comm/mpi.hpp"
#include "comm/wire.hpp"

namespace weft {

// One exchange among all ranks of a communicator: each sends one slice to every other, and receives one from it.
// Slice i of a tensor is the ith of as many nearly equal pieces as there are ranks.
struct Exchange {
  enum class Kind {
    gather,   // this rank's slice of `whole` goes to the same place on all the others
    reduce,   // the others' copies of this rank's slice of `whole` are added to it, in a fixed order
    shuffle,  // slice i of `whole` = this rank's slice of rank i's `source`
    shift,  // all of `source` goes `distance` ranks on, and all of `whole` comes from as far back. Either may be empty.
  };
  Kind kind = Kind::gather;
  const Communicator* ranks = nullptr;
  Tensor whole;
  ConstTensor source;
  Tensor sum;                 // takes a reduce's result in place of this rank's slice, unless it is absent
  bool after_reduce = false;  // it gathers the sums that the exchange before it makes
  WireCoding coding;          // for a reduce and its gather. Unless it is fp32, the slices are its shares.
  int distance = 0;

  bool coded() const { return coding.format != WireFormat::fp32; }
};

Range slice_of(int64_t size, int rank, int ranks);

// Runs exchanges in order, as a window of small point-to-point messages. That fills a link in both directions, which
// MPI's own non-blocking collectives do not, and it keeps messages and scratch memory small at any size.
class MpiLane {
 public:
  enum class Reach { node, network };
  explicit MpiLane(Reach reach) : message_bytes_(message_bytes(reach)) {}

  static int64_t message_bytes(Reach reach) { return reach == Reach::node ? kChunkBytes : kEagerBytes; }

  // Returns the exchange's number, counted from 1.
  int64_t push(const Exchange& exchange);

  int64_t pushed() const { return pushed_; }
  int64_t finished() const { return finished_; }
  bool idle() const { return finished_ == pushed_; }

  // Moves what it can without blocking, and says whether anything moved. Any thread may call it.
  bool advance();

 private:
  static constexpr int64_t kChunkBytes = 128 << 10;
  static constexpr int64_t kWindow = 32;

  // Open MPI sends up to 64 KiB over TCP without asking the receiver first. On a link that is full both ways the answer
  // would queue behind the data, which costs a sixth of the rate.
  static constexpr int64_t kEagerBytes = kChunkBytes / 2 - 128;

  // One chunk out and one chunk in.
  struct ChunkTransfer {
    std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    Tensor values;        // where the chunk that comes in belongs
    ConstTensor arrived;  // what is decoded or added there
    WireFormat format = WireFormat::fp32;
    bool adds = false;
    bool last = false;  // of its exchange
  };

  bool post_next();
  bool post_shift(const Exchange& exchange);
  void send_and_receive(const Exchange& exchange, int distance, Tensor in, ConstTensor out);
  void post(const Exchange& exchange, int distance, Range chunk, bool last);
  ConstTensor encode(const Exchange& exchange, int distance, Range range);
  bool retire_oldest();

  // A step's scratch memory. Codes arrive in its first half, and leave from the second.
  std::byte* inbox(int64_t step) { return inbox_.data() + step % kWindow * kChunkBytes; }
  std::byte* outbox(int64_t step) { return inbox(step) + kChunkBytes / 2; }

  int64_t message_bytes_;
  std::mutex queue_mutex_;
  std::deque<Exchange> queue_;
  std::atomic<int64_t> pushed_ = 0;
  std::atomic<int64_t> finished_ = 0;

  std::mutex advance_mutex_;  // guards the rest
  std::array<ChunkTransfer, kWindow> window_;
  std::vector<std::byte> inbox_;
  int64_t posted_ = 0;
  int64_t retired_ = 0;
  int64_t posted_of_front_ = 0;
};

}  // namespace weft
