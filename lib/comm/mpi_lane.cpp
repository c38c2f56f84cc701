#include "comm/mpi_lane.hpp"

#include "core/activity.hpp"

namespace weft {
namespace {

constexpr int kTag = 1;  // Communicator::send uses 0

template <class T>
void add_to(T* sum, const std::byte* bytes, int64_t count) {
  const auto* terms = reinterpret_cast<const T*>(bytes);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sum[i] += terms[i];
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
  inbox_.resize(kWindow * kChunkBytes);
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
  if (posted_of_front_ == 0 && exchange.after_previous && posted_ != retired_) return false;

  const int ranks = exchange.ranks->size();
  const int me = exchange.ranks->rank();
  const int64_t size = exchange.whole.size();
  const int64_t chunk_size = kChunkBytes / size_of(exchange.whole.dtype);
  const int64_t chunks = std::max<int64_t>(1, ceil_div(ceil_div(size, ranks), chunk_size));
  const int distance = 1 + static_cast<int>(posted_of_front_ / chunks);
  const int64_t chunk_start = posted_of_front_ % chunks * chunk_size;
  const bool last = ++posted_of_front_ == chunks * (ranks - 1);
  if (last) {
    queue_.pop_front();
    posted_of_front_ = 0;
  }
  lock.unlock();

  const auto chunk_of = [&](int rank) {
    const Range slice = slice_of(size, rank, ranks);
    return slice.intersect({slice.begin + chunk_start, slice.begin + chunk_start + chunk_size});
  };
  const int to = (me + distance) % ranks;
  const int from = (me + ranks - distance) % ranks;
  const bool reduces = exchange.kind == Exchange::Kind::reduce;
  const ConstTensor out = exchange.kind == Exchange::Kind::shuffle
                              ? exchange.source.flat(chunk_of(to))
                              : ConstTensor(exchange.whole.flat(chunk_of(reduces ? to : me)));
  const Tensor in = exchange.whole.flat(chunk_of(reduces ? me : from));

  Step& step = window_.at(posted_ % kWindow);
  step.sum = reduces ? in : Tensor{};
  step.last = last;
  MPI_Comm comm = exchange.ranks->handle();
  check_mpi(MPI_Irecv(reduces ? inbox(posted_) : in.data, static_cast<int>(in.bytes()), MPI_BYTE, from, kTag, comm,
                      &step.requests[0]),
            "MPI_Irecv");
  check_mpi(MPI_Isend(out.data, static_cast<int>(out.bytes()), MPI_BYTE, to, kTag, comm, &step.requests[1]),
            "MPI_Isend");
  ++posted_;
  return true;
}

bool MpiLane::retire_oldest() {
  if (retired_ == posted_) return false;
  Step& step = window_.at(retired_ % kWindow);
  int done = 0;
  // Open MPI's MPI_Testall looks before it makes progress, so the second call sees what the first brought in.
  for (int attempt = 0; attempt < 2 && done == 0; ++attempt) {
    check_mpi(MPI_Testall(2, step.requests.data(), &done, MPI_STATUSES_IGNORE), "MPI_Testall");
  }
  if (done == 0) return false;
  if (step.sum.dtype == DType::i64) {
    add_to(step.sum.as<uint64_t>(), inbox(retired_), step.sum.size());
  } else {
    add_to(step.sum.as<float>(), inbox(retired_), step.sum.size());
  }
  ++retired_;
  if (step.last) ++finished_;
  return true;
}

}  // namespace weft
