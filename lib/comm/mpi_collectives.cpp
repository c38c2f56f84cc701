#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <thread>

#include "comm/collectives.hpp"
#include "comm/mpi_lane.hpp"
#include "comm/reach.hpp"
#include "core/activity.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;
using Reach = MpiLane::Reach;

Reach reach_of_groups(const Mesh& mesh) {
  return groups_span_nodes(mesh) ? Reach::network : Reach::node;
}

// MPI moves data only while some thread calls it. A progress thread does so during compute, and sleeps between
// attempts, since it shares its core with that compute. A rank that waits does the work itself.
class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(const Mesh& mesh)
      : mesh_(mesh), lanes_{MpiLane(reach_of_groups(mesh)), MpiLane(Reach::network), MpiLane(reach_of_groups(mesh))} {
    if (mesh.world().size() > 1) thread_ = std::jthread([this](const std::stop_token& stop) { make_progress(stop); });
  }

  Ticket all_gather(Tensor whole, ConstTensor slice) override {
    std::memmove(whole.flat(own_slice(whole)).data, slice.data, slice.bytes());
    return start(Ticket::Lane::shard, {Exchange::Kind::gather, &mesh_.shard(), whole});
  }

  Ticket reduce_scatter(Tensor slice, Tensor whole) override {
    if (mesh_.shard().size() == 1) std::memmove(slice.data, whole.data, slice.bytes());
    return start(Ticket::Lane::shard,
                 {.kind = Exchange::Kind::reduce, .ranks = &mesh_.shard(), .whole = whole, .sum = slice});
  }

  Ticket all_to_all(Tensor received, ConstTensor whole) override {
    const ConstTensor own = whole.flat(own_slice(whole));
    std::memcpy(received.flat(own_slice(whole)).data, own.data, own.bytes());
    return start(Ticket::Lane::shard, {Exchange::Kind::shuffle, &mesh_.shard(), received, whole});
  }

  Ticket uneven_all_to_all(std::span<const Tensor> received, std::span<const Tensor> sent) override {
    return start_shifts(Ticket::Lane::shard, mesh_.shard(), received, sent);
  }

  int connect_axis(const Communicator& members, const Axis& /*axis*/) override {
    axes_.push_back(members);
    return static_cast<int>(axes_.size()) - 1;
  }

  Ticket exchange_tokens(int axis, std::span<const Tensor> received, std::span<const Tensor> sent) override {
    start_shifts(Ticket::Lane::tokens, axes_.at(axis), received, sent);
    return {Ticket::Lane::tokens, lane(Ticket::Lane::tokens).pushed()};
  }

  void connect_replicas(const std::vector<Team>& teams) override { teams_ = mesh_.open_teams(teams); }

  Ticket all_reduce(int team, Tensor values) override { return all_reduce_coded(team, values, {}); }

  // Each element is summed on one rank and then copied, so all replicas get the same bits.
  Ticket all_reduce_coded(int team, Tensor values, const WireCoding& coding) override {
    Exchange exchange{.kind = Exchange::Kind::reduce, .ranks = &teams_.at(team), .whole = values, .coding = coding};
    start(Ticket::Lane::replica, exchange);
    exchange.kind = Exchange::Kind::gather;
    exchange.after_reduce = true;
    return start(Ticket::Lane::replica, exchange);
  }

  void wait(Ticket ticket) override {
    const MpiLane& awaited = lane(ticket.lane);
    if (awaited.finished() >= ticket.number) return;
    const activity::Waiting waiting;
    for (Stopwatch still; awaited.finished() < ticket.number;) {
      if (advance()) {
        still = {};
      } else {
        pause_after(still.seconds());
      }
    }
  }

 private:
  MpiLane& lane(Ticket::Lane which) { return lanes_.at(static_cast<size_t>(which)); }
  Range own_slice(ConstTensor whole) const {
    return slice_of(whole.size(), mesh_.shard().rank(), mesh_.shard().size());
  }

  Ticket start(Ticket::Lane which, const Exchange& exchange) {
    if (exchange.ranks->size() == 1) return {};
    const Ticket ticket{which, lane(which).push(exchange)};
    {
      const std::lock_guard lock(mutex_);
    }  // the thread is now either before its test or asleep
    work_.notify_one();
    return ticket;
  }

  Ticket start_shifts(Ticket::Lane which, const Communicator& members, std::span<const Tensor> received,
                      std::span<const Tensor> sent) {
    const int ranks = members.size();
    const int me = members.rank();
    Ticket last;
    for (int distance = 1; distance < ranks; ++distance) {
      const Exchange shift{.kind = Exchange::Kind::shift,
                           .ranks = &members,
                           .whole = received[(me + ranks - distance) % ranks],
                           .source = sent[(me + distance) % ranks],
                           .distance = distance};
      if (!shift.whole.empty() || !shift.source.empty()) last = start(which, shift);
    }
    if (!sent[me].empty()) std::memcpy(received[me].data, sent[me].data, sent[me].bytes());
    return last;
  }

  bool advance() {
    bool moved = false;
    for (MpiLane& each : lanes_) moved |= each.advance();
    return moved;
  }

  void make_progress(const std::stop_token& stop) {
    auto nap = kShortestNap;
    while (!stop.stop_requested()) {
      if (advance()) {
        nap = kShortestNap;
      } else if (std::unique_lock lock(mutex_); idle()) {
        work_.wait(lock, stop, [this] { return !idle(); });
      } else {
        lock.unlock();
        std::this_thread::sleep_for(nap);
        nap = std::min(2 * nap, kLongestNap);
      }
    }
  }

  bool idle() const { return std::ranges::all_of(lanes_, &MpiLane::idle); }

  static constexpr std::chrono::microseconds kShortestNap = 100us;
  static constexpr std::chrono::microseconds kLongestNap = 2ms;

  const Mesh& mesh_;
  std::vector<Communicator> teams_;
  std::deque<Communicator> axes_;
  std::array<MpiLane, 3> lanes_;
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Collectives> open_mpi_collectives(const Mesh& mesh) {
  return std::make_unique<MpiCollectives>(mesh);
}

}  // namespace weft
