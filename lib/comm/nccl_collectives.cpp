#include "comm/nccl_collectives.hpp"

#include <array>
#include <deque>

#include "comm/nccl_communicator.hpp"
#include "comm/nccl_sizes.hpp"
#include "comm/nccl_support.hpp"
#include "comm/reach.hpp"
#include "comm/stall_clock.hpp"
#include "core/log.hpp"
#include "kernels/cuda/copy_stream.hpp"
#include "kernels/cuda/wire_codec.hpp"

namespace weft {
namespace {

// The host waits when a lane has this many unfinished, and so never inside the driver for a full queue.
constexpr int64_t kMaxCollectivesAhead = 128;
constexpr auto kAbortPatience = std::chrono::seconds(5);

ncclDataType_t nccl_type(DType dtype) {
  constexpr std::array types{ncclFloat32, ncclBfloat16, ncclFloat16, ncclInt32, ncclInt64};
  return types.at(static_cast<size_t>(dtype));
}

// Row i of `received` = this rank's row of rank i's `sent`.
ncclResult_t swap_rows(const NcclCommunicator& ranks, Tensor received, ConstTensor sent, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(sent.dtype);
  ranks.check(ncclGroupStart(), "ncclGroupStart");
  for (int peer = 0; peer < sent.rows; ++peer) {
    ranks.check(ncclSend(sent.row_range(peer, 1).data, sent.cols, type, peer, ranks.get(), stream), "ncclSend");
    ranks.check(ncclRecv(received.row_range(peer, 1).data, sent.cols, type, peer, ranks.get(), stream), "ncclRecv");
  }
  return ncclGroupEnd();
}

// A stream of collectives. Its marks are the tickets' numbers.
struct Lane {
  struct Started {
    int64_t number;
    int64_t after;  // the compute stream's mark
    const char* call;
    const NcclCommunicator* communicator;
  };

  void forget_finished() {
    while (!started.empty() && started.front().number <= timeline.passed()) started.pop_front();
  }

  // High priority gives a collective the next free multiprocessors, so that other GPUs do not wait for this one.
  Timeline timeline{Timeline::Priority::high};
  std::deque<Started> started;
};

class NcclCollectives final : public Collectives, PeerTraffic {
 public:
  NcclCollectives(const Mesh& mesh, CudaRuntime& gpu)
      : mesh_(mesh),
        gpu_(gpu),
        slices_(mesh.shard().size()),
        groups_(mesh.layout().groups()),
        group_(mesh.group()),
        groups_span_nodes_(groups_span_nodes(mesh)) {}

  // Apart from the constructor, so that the destructor runs if it fails.
  void connect() {
    if (mesh_.world().size() == 1) return;
    check_slices(mesh_.world(), gpu_);
    const std::string cure = allow_overlap(mesh_.world());
    take_turns_ = !cure.empty();
    if (take_turns_ && replicated() && mesh_.layout().ranks() > groups_) {
      log::warn("Traffic between replicas will hold up traffic inside them. To overlap the two, {}.", cure);
    }
    gpu_.set_peer_traffic(this);
    if (slices_ > 1) open(mesh_.shard(), "within the shard group", kGroupChannels);
  }

  ~NcclCollectives() override {
    try {
      if (std::uncaught_exceptions() == 0 && !abandoned_) close();
    } catch (const Error& error) {
      log::alert(error.what());
    }
    abandon();
    gpu_.set_peer_traffic(nullptr);
  }

  Ticket all_gather(Tensor whole, ConstTensor slice) override {
    if (slices_ == 1) return copy(whole, slice);
    return start(Ticket::Lane::shard, shard(), "ncclAllGather", [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllGather(slice.data, whole.data, slice.size(), nccl_type(whole.dtype), comm, stream);
    });
  }

  Ticket reduce_scatter(Tensor slice, Tensor whole) override {
    if (slices_ == 1) return copy(slice, whole);
    return start(Ticket::Lane::shard, shard(), "ncclReduceScatter", [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclReduceScatter(whole.data, slice.data, slice.size(), nccl_type(whole.dtype), ncclSum, comm, stream);
    });
  }

  Ticket all_to_all(Tensor received, ConstTensor whole) override {
    if (slices_ == 1) return copy(received, whole);
    return start(Ticket::Lane::shard, shard(), "an all-to-all", [&](ncclComm_t, cudaStream_t stream) {
      const int64_t count = whole.size() / slices_;
      return swap_rows(shard(), received.matrix(0, slices_, count), whole.matrix(0, slices_, count), stream);
    });
  }

  Ticket uneven_all_to_all(std::span<const Tensor> received, std::span<const Tensor> sent) override {
    if (slices_ == 1) return copy(received[0], sent[0]);
    return start_sends(Ticket::Lane::shard, shard(), received, sent);
  }

  int connect_axis(const Communicator& members, const Axis& axis) override {
    axes_.push_back(members.size() > 1 ? &open(members, fmt::format("along the {} axis", axis.name), kGroupChannels)
                                       : nullptr);
    return static_cast<int>(axes_.size()) - 1;
  }

  Ticket exchange_tokens(int axis, std::span<const Tensor> received, std::span<const Tensor> sent) override {
    if (axes_.at(axis) == nullptr) return copy(received[0], sent[0]);
    return start_sends(Ticket::Lane::tokens, *axes_.at(axis), received, sent);
  }

  void follow(const CopyLane& copies, int64_t copy) override {
    lane(Ticket::Lane::shard).timeline.follow(dynamic_cast<const CopyStream&>(copies).timeline(), copy);
  }

  void connect_replicas(const std::vector<Team>& teams) override {
    if (!replicated()) return;
    for (const Communicator& members : mesh_.open_teams(teams)) {
      const std::vector<int> nodes = members.all_gather(mesh_.world().nodes()[mesh_.world().rank()]);
      teams_.push_back(&open(members, "between replicas", team_channels(most_on_one_node(nodes))));
    }
  }

  Ticket all_reduce(int team, Tensor values) override {
    if (!replicated()) return {};
    return start(Ticket::Lane::replica, replicas(team), "ncclAllReduce", [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllReduce(values.data, values.data, values.size(), nccl_type(values.dtype), ncclSum, comm, stream);
    });
  }

  // The codec's kernels run on the lane's stream, between its two collectives. NCCL wants equal counts, so short shares
  // travel with words that nobody reads.
  Ticket all_reduce_coded(int team, Tensor values, const WireCoding& coding) override {
    if (!replicated()) return {};
    const WireFormat format = coding.format;
    const int64_t words = wire_words(format, wire_share_size(values.size(), groups_));
    const Tensor outgoing = coding.staging.matrix(0, groups_, words);
    const Tensor incoming = coding.staging.matrix(outgoing.size(), groups_, words);
    const Range own = wire_share(values.size(), group_, groups_);
    Timeline& timeline = lane(Ticket::Lane::replica).timeline;
    const auto encode = [&](Range range) {
      const Tensor codes = outgoing.flat({wire_words(format, range.begin), wire_words(format, range.end)});
      cuda::wire_encode(format, codes, values.flat(range), coding.feedback.of(range), timeline.stream());
    };

    start(Ticket::Lane::replica, replicas(team), "an all-to-all", [&](ncclComm_t, cudaStream_t stream) {
      encode({0, own.begin});
      encode({own.end, values.size()});
      return swap_rows(replicas(team), incoming, outgoing, stream);
    });
    start(Ticket::Lane::replica, replicas(team), "ncclAllGather", [&](ncclComm_t comm, cudaStream_t stream) {
      for (const Tensor& terms : {incoming.first_rows(group_), incoming.row_range(group_ + 1, groups_ - group_ - 1)}) {
        cuda::wire_decode(format, values.flat(own), terms, Decoded::add, stream);
      }
      encode(own);
      return ncclAllGather(outgoing.row_range(group_, 1).data, outgoing.data, words, ncclInt32, comm, stream);
    });
    cuda::wire_decode(format, values, outgoing.flat({0, outgoing.size()}), Decoded::replace, timeline.stream());
    return {Ticket::Lane::replica, timeline.mark()};
  }

  void wait(Ticket ticket) override {
    const Timeline& awaited = lane(ticket.lane).timeline;
    if (ticket.number > awaited.passed() && (ticket.lane == Ticket::Lane::replica || groups_span_nodes_)) {
      stalls_.add(gpu_.compute().mark(), awaited, ticket.number);
    }
    gpu_.compute().follow(awaited, ticket.number);
  }

  double seconds_stalled() const { return stalls_.seconds(); }

 private:
  State poll() override {
    for (const NcclCommunicator& communicator : communicators_) communicator.ready();
    State state{.awaited = unsettled_};
    for (Lane& each : lanes_) {
      state.finished += each.timeline.poll();
      each.forget_finished();
      if (!each.started.empty() && each.started.front().after <= gpu_.compute().passed()) {
        state.awaited = fmt::format("{} {}", each.started.front().call, each.started.front().communicator->name());
      }
    }
    stalls_.look(gpu_.compute().passed());
    return state;
  }

  void abandon() noexcept override {
    abandoned_ = true;
    std::vector<std::future<void>> aborts;
    aborts.reserve(communicators_.size());
    for (NcclCommunicator& communicator : communicators_) aborts.push_back(communicator.abort());
    const auto deadline = std::chrono::steady_clock::now() + kAbortPatience;
    for (const std::future<void>& abort : aborts) {
      if (abort.valid()) abort.wait_until(deadline);
    }
  }

  const NcclCommunicator& open(const Communicator& members, std::string name, int most_channels) {
    settle(communicators_.emplace_back(members, std::move(name), most_channels), "connecting");
    return communicators_.back();
  }

  // In the order of opening, which all ranks share.
  void close() {
    for (Lane& each : lanes_) gpu_.wait_until([&] { return each.timeline.reached(each.timeline.marked()); });
    while (!communicators_.empty()) {
      communicators_.front().finalize();
      settle(communicators_.front(), "disconnecting");
      communicators_.front().destroy();
      communicators_.pop_front();
    }
  }

  // Waits on the host until a call has taken effect. That takes long only when NCCL first connects to a peer.
  void settle(const NcclCommunicator& communicator, const char* call) {
    if (communicator.ready()) return;
    unsettled_ = fmt::format("{} {}", call, communicator.name());
    gpu_.wait_until([&] { return communicator.ready(); });
    unsettled_.clear();
  }

  template <class Call>
  Ticket start(Ticket::Lane which, const NcclCommunicator& communicator, const char* name, Call call) {
    Lane& mine = lane(which);
    gpu_.wait_until([&] { return mine.timeline.reached(mine.timeline.marked() - kMaxCollectivesAhead); });
    mine.forget_finished();
    const int64_t after = gpu_.mark();
    mine.timeline.follow(gpu_.compute(), after);
    for (const Lane& other : lanes_) {
      if (take_turns_ && &other != &mine) mine.timeline.follow(other.timeline, other.timeline.marked());
    }
    communicator.check(call(communicator.get(), mine.timeline.stream()), name);
    settle(communicator, name);  // until then the kernel is not on the stream, and a mark would come before it
    mine.started.push_back({mine.timeline.mark(), after, name, &communicator});
    return {which, mine.timeline.marked()};
  }

  Ticket start_sends(Ticket::Lane which, const NcclCommunicator& members, std::span<const Tensor> received,
                     std::span<const Tensor> sent) {
    return start(which, members, "an all-to-all", [&](ncclComm_t comm, cudaStream_t stream) {
      members.check(ncclGroupStart(), "ncclGroupStart");
      for (int peer = 0; peer < std::ssize(sent); ++peer) {
        if (const Tensor out = sent[peer]; !out.empty())
          members.check(ncclSend(out.data, out.size(), nccl_type(out.dtype), peer, comm, stream), "ncclSend");
        if (const Tensor in = received[peer]; !in.empty())
          members.check(ncclRecv(in.data, in.size(), nccl_type(in.dtype), peer, comm, stream), "ncclRecv");
      }
      return ncclGroupEnd();
    });
  }

  Ticket copy(Tensor to, ConstTensor from) {
    if (to.data != from.data && !to.empty()) {
      check_cuda(cudaMemcpyAsync(to.data, from.data, to.bytes(), cudaMemcpyDeviceToDevice, gpu_.stream()),
                 "a copy on the GPU");
    }
    return {};
  }

  Lane& lane(Ticket::Lane which) { return lanes_.at(static_cast<size_t>(which)); }
  const NcclCommunicator& shard() const { return communicators_.front(); }
  const NcclCommunicator& replicas(int team) const { return *teams_.at(team); }
  bool replicated() const { return groups_ > 1; }

  const Mesh& mesh_;
  CudaRuntime& gpu_;
  int slices_;
  int groups_;
  int group_;
  bool groups_span_nodes_;
  bool take_turns_ = false;  // a collective starts only when the other lanes' have finished
  bool abandoned_ = false;
  std::array<Lane, 3> lanes_;
  StallClock stalls_;
  std::deque<NcclCommunicator>
      communicators_;  // the shard group's if it has peers, then the others as they were opened
  std::vector<const NcclCommunicator*> teams_;
  std::vector<const NcclCommunicator*> axes_;  // null for one with no peers
  std::string unsettled_;                      // the call that settle() waits for
};

}  // namespace

std::unique_ptr<Collectives> open_nccl_collectives(const Mesh& mesh, Device& device) {
  auto collectives = std::make_unique<NcclCollectives>(mesh, dynamic_cast<CudaRuntime&>(device));
  collectives->connect();
  return collectives;
}

std::optional<double> seconds_stalled_on_network(const Collectives& collectives) {
  const auto* nccl = dynamic_cast<const NcclCollectives*>(&collectives);
  return nccl != nullptr ? std::optional(nccl->seconds_stalled()) : std::nullopt;
}

}  // namespace weft
