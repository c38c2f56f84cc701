#include "comm/mpi_lane.hpp"

#include <cstring>

#include "core/activity.hpp"
#include "kernels/half.hpp"

namespace weft {
namespace {

constexpr int kTag = 1;  // Communicator::send uses 0

template <class T>
void add_to(T* sum, const std::byte* bytes, int64_t count) {
  const auto* terms = reinterpret_cast<const T*>(bytes);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sum[i] += terms[i];
}

void add_to_bf16(uint16_t* sum, const uint16_t* terms, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sum[i] = float_to_bf16(bf16_to_float(sum[i]) + bf16_to_float(terms[i]));
}

Tensor codes_at(std::byte* data, WireFormat format, int64_t size) {
  return Tensor{data, DType::i32}.flat({0, wire_words(format, size)});
}

}  // namespace

Range slice_of(int64_t size, int rank, int ranks) {
  return {size * rank / ranks, size * (rank + 1) / ranks};
}

int64_t MpiLane::push(const Exchange& exchange) {
  const std::lock_guard lock(queue_mutex_);
  queue_.push_back(exchange);
  return ++pushed_;
}

bool MpiLane::advance() {
  const std::unique_lock lock(advance_mutex_, std::try_to_lock);
  if (!lock || idle()) return false;
  bool moved = false;
  while (retire_oldest()) moved = true;
  while (post_next()) moved = true;
  if (moved) activity::tick();
  return moved;
}

// Step s of an exchange has the same chunk and the same distance between partners on every rank, so the rank that is
// furthest behind always finds its partners' messages posted.
bool MpiLane::post_next() {
  if (posted_ - retired_ == kWindow) return false;
  std::unique_lock lock(queue_mutex_);
  if (queue_.empty()) return false;
  const Exchange exchange = queue_.front();
  if (exchange.kind == Exchange::Kind::shift) {
    if (post_shift(exchange)) queue_.pop_front();
    return true;
  }
  const int ranks = exchange.ranks->size();
  const int64_t block_bytes = wire_words(exchange.coding.format, kWireBlock) * size_of(DType::i32);
  const int64_t chunk_size =
      exchange.coded() ? kEagerBytes / block_bytes * kWireBlock : message_bytes_ / size_of(exchange.whole.dtype);
  const int64_t chunks = std::max<int64_t>(1, ceil_div(ceil_div(exchange.whole.size(), ranks), chunk_size));

  // Partners change as seldom as they can, except that a sum is coded once, and so goes to all of them in turn.
  const bool by_chunk = exchange.coded() && exchange.after_reduce;
  const int64_t chunk = by_chunk ? posted_of_front_ / (ranks - 1) : posted_of_front_ % chunks;
  const int distance = 1 + static_cast<int>(by_chunk ? posted_of_front_ % (ranks - 1) : posted_of_front_ / chunks);

  // The reduce's last steps complete the sums chunk by chunk. Each leaves at once, so the link never runs dry.
  if (exchange.after_reduce && retired_ <= posted_ - posted_of_front_ - chunks + chunk) return false;
  const bool last = ++posted_of_front_ == chunks * (ranks - 1);
  if (last) {
    queue_.pop_front();
    posted_of_front_ = 0;
  }
  lock.unlock();
  post(exchange, distance, {chunk * chunk_size, (chunk + 1) * chunk_size}, last);
  return true;
}

// Returns whether that was its last step. Ranks differ in their number of steps, but all take them in the order of
// distance and chunk, so the rank that is furthest behind still finds its partners' messages posted.
bool MpiLane::post_shift(const Exchange& exchange) {
  const Tensor in = exchange.whole;
  const ConstTensor out = exchange.source;
  const int64_t size = message_bytes_ / size_of(in.empty() ? out.dtype : in.dtype);
  const Range chunk{posted_of_front_ * size, (posted_of_front_ + 1) * size};
  const bool last = chunk.end >= std::max(in.size(), out.size());
  posted_of_front_ = last ? 0 : posted_of_front_ + 1;
  window_.at(posted_ % kWindow) = {.last = last};
  send_and_receive(exchange, exchange.distance,
                   chunk.begin < in.size() ? in.flat(chunk.intersect({0, in.size()})) : Tensor{},
                   chunk.begin < out.size() ? out.flat(chunk.intersect({0, out.size()})) : ConstTensor{});
  return last;
}

// Starts the step's two messages. In a shift, an empty one is left out.
void MpiLane::send_and_receive(const Exchange& exchange, int distance, Tensor in, ConstTensor out) {
  const int ranks = exchange.ranks->size();
  const auto partner = [&](ConstTensor message, int offset) {
    const bool is_left_out = exchange.kind == Exchange::Kind::shift && message.empty();
    return is_left_out ? MPI_PROC_NULL : (exchange.ranks->rank() + offset) % ranks;
  };
  ChunkTransfer& step = window_.at(posted_++ % kWindow);
  MPI_Comm comm = exchange.ranks->handle();
  check_mpi(MPI_Irecv(in.data, static_cast<int>(in.bytes()), MPI_BYTE, partner(in, ranks - distance), kTag, comm,
                      &step.requests[0]),
            "MPI_Irecv");
  check_mpi(MPI_Isend(out.data, static_cast<int>(out.bytes()), MPI_BYTE, partner(out, distance), kTag, comm,
                      &step.requests[1]),
            "MPI_Isend");
}

// `chunk` counts from the start of a slice.
void MpiLane::post(const Exchange& exchange, int distance, Range chunk, bool last) {
  inbox_.resize(kWindow * kChunkBytes);
  const int ranks = exchange.ranks->size();
  const int me = exchange.ranks->rank();
  const auto chunk_of = [&](int rank) {
    const Range slice = (exchange.coded() ? wire_share : slice_of)(exchange.whole.size(), rank, ranks);
    return slice.intersect({slice.begin + chunk.begin, slice.begin + chunk.end});
  };
  const int to = (me + distance) % ranks;
  const int from = (me + ranks - distance) % ranks;
  const bool reduces = exchange.kind == Exchange::Kind::reduce;
  const Range leaving = chunk_of(exchange.kind == Exchange::Kind::gather ? me : to);
  const Tensor in_whole = exchange.whole.flat(chunk_of(reduces ? me : from));
  const Tensor values = exchange.sum.empty() ? in_whole : exchange.sum.flat(chunk.intersect({0, exchange.sum.size()}));

  ConstTensor out = exchange.kind == Exchange::Kind::shuffle ? exchange.source : ConstTensor(exchange.whole);
  out = exchange.coded() ? encode(exchange, distance, leaving) : out.flat(leaving);
  Tensor in = exchange.coded() ? codes_at(inbox(posted_), exchange.coding.format, values.size()) : values;
  // A sum that lies apart starts as the first partner's term, and this rank's own is added to that.
  const bool starts_sum = distance == 1 && values.data != in_whole.data;
  if (reduces && !starts_sum) in.data = inbox(posted_);

  ChunkTransfer& step = window_.at(posted_ % kWindow);
  step = {.values = values,
          .arrived = starts_sum ? in_whole : in,
          .format = exchange.coding.format,
          .adds = reduces,
          .last = last};
  send_and_receive(exchange, distance, in, out);
}

// The codes that the step being posted sends.
ConstTensor MpiLane::encode(const Exchange& exchange, int distance, Range range) {
  const WireFormat format = exchange.coding.format;
  const Tensor codes = codes_at(outbox(posted_), format, range.size());
  if (exchange.after_reduce && distance > 1) {
    std::memcpy(codes.data, outbox(posted_ - 1), codes.bytes());
    return codes;
  }
  cpu::wire_encode(format, codes, exchange.whole.flat(range), exchange.coding.feedback.of(range));
  if (exchange.after_reduce) cpu::wire_decode(format, exchange.whole.flat(range), codes, Decoded::replace);
  return codes;
}

bool MpiLane::retire_oldest() {
  if (retired_ == posted_) return false;
  ChunkTransfer& step = window_.at(retired_ % kWindow);
  int done = 0;
  // Open MPI's MPI_Testall looks before it makes progress, so the second call sees what the first brought in.
  for (int attempt = 0; attempt < 2 && done == 0; ++attempt) {
    check_mpi(MPI_Testall(2, step.requests.data(), &done, MPI_STATUSES_IGNORE), "MPI_Testall");
  }
  if (done == 0) return false;
  if (step.format != WireFormat::fp32) {
    cpu::wire_decode(step.format, step.values, step.arrived, step.adds ? Decoded::add : Decoded::replace);
  } else if (step.adds && step.values.dtype == DType::i64) {
    add_to(step.values.as<uint64_t>(), step.arrived.data, step.values.size());
  } else if (step.adds && step.values.dtype == DType::bf16) {
    add_to_bf16(step.values.as<uint16_t>(), step.arrived.as<uint16_t>(), step.values.size());
  } else if (step.adds) {
    add_to(step.values.as<float>(), step.arrived.data, step.values.size());
  }
  ++retired_;
  if (step.last) ++finished_;
  return true;
}

}  // namespace weft
