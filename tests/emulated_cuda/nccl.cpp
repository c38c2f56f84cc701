// NCCL over MPI. A collective is two operations on its stream: the launch, in which the ranks meet and compare what
// they were asked, and the transfer. Every call takes effect as late as a non-blocking communicator allows.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <numeric>
#include <set>
#include <thread>
#include <utility>

#include "emulated_cuda/internal.hpp"
#include "emulated_cuda/nccl_buffers.hpp"
#include "emulated_cuda/numbers.hpp"

// Never freed, since queued work and messages may outlive it.
struct ncclComm {
  weft::emulated::Clique clique;
  weft::emulated::NcclBuffers buffers;
  std::atomic<ncclResult_t> state = ncclInProgress;
  std::atomic<bool> aborted = false;
  std::function<void()> deferred;  // what the last call has yet to do
  int polls = 0;                   // since that call
  std::int64_t sequence = 0;
  std::atomic<int> unfinished = 0;
  cudaEvent_t last_transfer = nullptr;
  std::unique_ptr<weft::emulated::Exchange> exchange;
};

namespace weft::emulated {
namespace {

struct Collective {
  const char* name = nullptr;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  size_t count = 0;  // from one rank to one rank
  ncclDataType_t type = ncclFloat32;
  std::vector<const char*> sources;  // for each peer
  std::vector<char*> targets;        // for each peer, or one for the sum of them all
  bool sums = false;
  std::vector<size_t> sent;  // by peer, these two take the place of `count` in a group of sends and receives
  std::vector<size_t> received;

  size_t element_bytes() const { return type == ncclInt64 ? 8 : type == ncclFloat32 || type == ncclInt32 ? 4 : 2; }
  size_t bytes() const { return count * element_bytes(); }
  bool is_pairwise() const { return !sent.empty(); }
  size_t bytes_to(size_t peer) const { return is_pairwise() ? sent[peer] * element_bytes() : bytes(); }
  size_t bytes_from(size_t peer) const { return is_pairwise() ? received[peer] * element_bytes() : bytes(); }
};

struct Process {
  std::string last_error;
  std::unique_ptr<Collective> group;  // between ncclGroupStart and ncclGroupEnd
  cudaEvent_t last_launch = nullptr;
  std::vector<ncclComm_t> communicators;
};

Process& process() {
  static auto& instance = *new Process;
  return instance;
}

ncclResult_t refuse(ncclResult_t result, std::string why) {
  const auto held = lock();
  process().last_error = std::move(why);
  return result;
}

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  return event;
}

template <class T>
void sum_in_rank_order(char* target, const Exchange::Messages& terms) {
  T* sum = reinterpret_cast<T*>(target);
  for (size_t i = 0; i < terms.front().size() / sizeof(T); ++i) {
    sum[i] = reinterpret_cast<const T*>(terms.front().data())[i];
    for (size_t peer = 1; peer < terms.size(); ++peer) sum[i] += reinterpret_cast<const T*>(terms[peer].data())[i];
  }
}

// As in a ring: a slice's sum starts after its owner and ends there, and is rounded at every hop.
void sum_round_the_ring(char* target, const Exchange::Messages& terms, int owner, DType dtype) {
  for (int64_t i = 0; i < std::ssize(terms.front()) / size_of(dtype); ++i) {
    for (size_t hop = 1; hop <= terms.size(); ++hop) {
      const float term = read_number(terms[(owner + hop) % terms.size()].data(), dtype, i);
      write_number(target, dtype, i, hop == 1 ? term : read_number(target, dtype, i) + term);
    }
  }
}

// One of a collective's two operations. After an error it hangs until the communicator is aborted, as NCCL's do.
void enqueue_round(const Collective& c, const std::function<Exchange::Messages()>& outgoing,
                   const std::function<Exchange::Messages()>& room,
                   const std::function<void(const Exchange::Messages&)>& take) {
  ++c.comm->unfinished;
  enqueue_exchange(c.stream, [comm = c.comm, outgoing, room, take] {
    if (comm->aborted) return true;
    if (comm->state != ncclSuccess && comm->state != ncclInProgress) return false;
    if (!comm->exchange) comm->exchange = std::make_unique<Exchange>(comm->clique, outgoing(), room());
    if (!comm->exchange->finished()) return false;
    take(std::exchange(comm->exchange, nullptr)->incoming());
    if (comm->state != ncclSuccess && comm->state != ncclInProgress) return false;
    --comm->unfinished;
    return true;
  });
}

void enqueue_launch(const Collective& c) {
  const bool fails = --settings().nccl_error_in == 0;
  const bool stalls = --settings().nccl_stall_in == 0;
  if (fails || stalls) {
    enqueue_exchange(c.stream, [comm = c.comm, fails] {
      if (fails) comm->state = refuse(ncclRemoteError, "an injected error");
      return comm->aborted.load();
    });
  }
  // Sends and receives concern only their two ends, so they take no number among the communicator's collectives.
  const std::string name = c.is_pairwise() ? c.name : fmt::format("#{}, {}", ++c.comm->sequence, c.name);
  const auto headers_of = [&](const std::vector<size_t>& counts) {
    Exchange::Messages headers(c.sources.size());
    for (size_t peer = 0; peer < headers.size(); ++peer) {
      if (c.is_pairwise() && counts[peer] == 0) continue;
      const size_t count = c.is_pairwise() ? counts[peer] : c.count;
      fmt::format_to(std::back_inserter(headers[peer]), "{} of {} x type {}", name, count, int{c.type});
      headers[peer].resize(128);
    }
    return headers;
  };
  const Exchange::Messages own = headers_of(c.sent);
  const Exchange::Messages expected = headers_of(c.received);
  enqueue_round(
      c, [=] { return Exchange::Messages(own); }, [=] { return Exchange::Messages(expected); },
      [=](const Exchange::Messages& headers) {
        const auto text = [](const std::vector<char>& header) { return header.empty() ? "nothing" : header.data(); };
        for (size_t peer = 0; peer < headers.size(); ++peer) {
          if (headers[peer] == expected[peer]) continue;
          c.comm->state = refuse(ncclInvalidUsage, fmt::format("ranks disagree: {} against {}", text(expected[peer]),
                                                               text(headers[peer])));
        }
      });
}

// Flips the lowest bit of the last value that this rank gets from the kind of collective that the variable names.
void plant_fault(const Collective& c) {
  static const char* const broken = std::getenv("WEFT_EMULATOR_BROKEN_COLLECTIVE");
  const size_t bytes = c.bytes_from(c.targets.size() - 1);
  if (broken == nullptr || bytes == 0 || !std::string_view(c.name).ends_with(broken)) return;
  enqueue(c.stream, [c, bytes] { c.targets.back()[bytes - c.element_bytes()] ^= 1; });
}

void enqueue_transfer(const Collective& c) {
  const auto outgoing = [c] {
    Exchange::Messages messages;
    for (const char* source : c.sources) messages.emplace_back(source, source + c.bytes_to(messages.size()));
    return messages;
  };
  const auto room = [c] {
    Exchange::Messages messages(c.sources.size());
    for (size_t peer = 0; peer < messages.size(); ++peer) messages[peer].resize(c.bytes_from(peer));
    return messages;
  };
  enqueue_round(c, outgoing, room, [c](const Exchange::Messages& messages) {
    if (!c.sums) {
      for (size_t peer = 0; peer < messages.size(); ++peer) std::ranges::copy(messages[peer], c.targets[peer]);
    } else if (c.type == ncclFloat32) {
      sum_in_rank_order<float>(c.targets.front(), messages);
    } else if (c.type == ncclInt64) {
      sum_in_rank_order<std::uint64_t>(c.targets.front(), messages);
    } else if (c.type == ncclBfloat16 && std::string_view(c.name) == "ncclReduceScatter") {
      sum_round_the_ring(c.targets.front(), messages, c.comm->clique.rank, DType::bf16);
    } else {
      fail("the fake NCCL sums only fp32 and int64, and bf16 in a reduce-scatter");
    }
  });
}

bool orders_launches() {
  const char* implicit = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return settings().nccl_version >= NCCL_VERSION(2, 26, 0) && implicit != nullptr && implicit[0] == '1';
}

void enqueue_collective(const Collective& c) {
  Process& p = process();
  if (p.last_launch == nullptr) p.last_launch = new_event();
  if (orders_launches()) {
    cudaStreamWaitEvent(c.stream, p.last_launch, 0);
  } else {
    for (const ncclComm_t other : p.communicators) {
      if (other != c.comm && !other->aborted && !follows(c.stream, other->last_transfer)) {
        fail("collectives of two NCCL communicators can start in either order, and so deadlock");
      }
    }
  }
  cudaStreamWaitEvent(c.stream, c.comm->last_transfer, 0);
  enqueue_launch(c);
  cudaEventRecord(p.last_launch, c.stream);
  if (!settings().dry) enqueue_transfer(c);
  plant_fault(c);
  if (std::min(settings().driver_version, settings().nccl_cuda_version) < 12030)
    cudaEventRecord(p.last_launch, c.stream);
  cudaEventRecord(c.comm->last_transfer, c.stream);
}

ncclResult_t defer(ncclComm_t comm, std::function<void()> action) {
  if (comm->aborted) fail("an NCCL communicator is used after its end");
  ncclResult_t state = ncclSuccess;
  if (!comm->state.compare_exchange_strong(state, ncclInProgress)) {
    return state == ncclInProgress ? refuse(ncclInvalidArgument, "the previous call has not taken effect") : state;
  }
  comm->deferred = std::move(action);
  comm->polls = 0;
  return ncclInProgress;
}

// A buffer that serves several peers counts once.
void trace_collective(const Collective& c) {
  const auto bytes = [&](const auto& buffers, const std::vector<size_t>& counts) {
    if (c.is_pairwise())
      return static_cast<std::int64_t>(std::reduce(counts.begin(), counts.end()) * c.element_bytes());
    return static_cast<std::int64_t>(std::set(buffers.begin(), buffers.end()).size() * c.bytes());
  };
  trace(std::string_view(c.name).starts_with("nccl") ? c.name : "ncclSendRecv", bytes(c.sources, c.sent),
        bytes(c.targets, c.received));
}

ncclResult_t submit(const Collective& c) {
  const auto on_device = [](const char* data, size_t bytes) { return bytes == 0 || is_device_memory(data, bytes); };
  for (size_t peer = 0; peer < c.sources.size(); ++peer) {
    if (on_device(c.sources[peer], c.bytes_to(peer)) && on_device(c.targets[c.sums ? 0 : peer], c.bytes_from(peer)))
      continue;
    return refuse(ncclInvalidArgument, fmt::format("a buffer of {} is not device memory", c.name));
  }
  if (const std::string error = c.comm->buffers.connect(c.comm->clique, c.name); !error.empty()) {
    return refuse(ncclUnhandledCudaError, error);
  }
  trace_collective(c);
  return defer(c.comm, [c] { enqueue_collective(c); });
}

// One pointer for each rank, `step` bytes apart.
template <class Byte>
std::vector<Byte*> spread(const Collective& c, Byte* first, size_t step) {
  std::vector<Byte*> pointers(c.comm->clique.world_ranks.size());
  for (size_t peer = 0; peer < pointers.size(); ++peer) pointers[peer] = first + peer * step;
  return pointers;
}

// The only overlap that NCCL allows is that of `part` with this rank's place in `whole`.
void check_overlap(const Collective& c, const char* part, const char* whole, size_t parts, size_t own) {
  if (part + c.bytes() > whole && part < whole + parts * c.bytes() && part != whole + own * c.bytes()) {
    fail(fmt::format("the buffers of {} overlap, but are not in place", c.name));
  }
}

Collective& group_member(ncclComm_t comm, cudaStream_t stream, ncclDataType_t type) {
  if (!process().group) fail("ncclSend or ncclRecv outside a group");
  Collective& c = *process().group;
  if (c.comm == nullptr) {
    c = {"an all-to-all", comm, stream, 0, type};
    c.sources.resize(comm->clique.world_ranks.size());
    c.targets.resize(c.sources.size());
    c.sent = c.received = std::vector<size_t>(c.sources.size());
  }
  if (c.comm != comm || c.stream != stream || c.type != type) {
    fail("the only group that the fake NCCL knows has one communicator, one stream and one type");
  }
  return c;
}

}  // namespace
}  // namespace weft::emulated

using namespace weft::emulated;

ncclResult_t ncclGetVersion(int* version) {
  *version = settings().nccl_version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclSuccess) {
    static std::array<char, 64> texts;  // the library has its version among its messages
    const int cuda = settings().nccl_cuda_version;
    texts = {};
    fmt::format_to(texts.data(), "no error{}NCCL version 2.28.9+cuda{}.{}", '\0', cuda / 1000, cuda % 1000 / 10);
    return texts.data();
  }
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclRemoteError ? "remote error" : result == ncclInvalidUsage ? "invalid usage" : "invalid argument";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const auto held = lock();
  return (copy = process().last_error).c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = new_clique_id();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  if (config == nullptr || config->blocking != 0) fail("a blocking NCCL communicator can hang for ever");
  int ordinal = 0;
  cudaDeviceProp gpu{};
  cudaGetDevice(&ordinal);
  cudaGetDeviceProperties(&gpu, ordinal);
  ncclComm* const comm = *result = process().communicators.emplace_back(new ncclComm);
  comm->last_transfer = new_event();
  comm->buffers = NcclBuffers(config->maxCTAs);
  const int identity = settings().nccl_version >= NCCL_VERSION(2, 30, 7) ? gpu.uuid.bytes[0] : gpu.pciBusID;
  std::thread([=] {
    comm->clique = join_clique(id, size, rank, gpu.uuid.bytes[0], identity);
    comm->state = comm->clique.shares_a_gpu ? refuse(ncclInvalidUsage, "two ranks share a GPU") : ncclSuccess;
  }).detach();
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->aborted) fail("an NCCL communicator is used after its end");
  // Polling makes queued work run, so most calls take effect at the first poll, which leaves late schedules late.
  if (comm->deferred && ++comm->polls >= (comm->sequence == 0 ? 3 : 1)) {
    std::exchange(comm->deferred, nullptr)();
    ncclResult_t expected = ncclInProgress;
    comm->state.compare_exchange_strong(expected, ncclSuccess);
  }
  *state = comm->state;
  if (*state == ncclInProgress) std::this_thread::sleep_for(std::chrono::microseconds(200));
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return defer(comm, [comm] { cudaEventSynchronize(comm->last_transfer); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->state != ncclSuccess || comm->unfinished != 0) fail("ncclCommDestroy would block");
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const auto held = lock();
  if (comm->aborted.exchange(true)) fail("an NCCL communicator is ended twice");
  comm->buffers.release();
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  Collective c{"ncclAllGather", comm, stream, count, type};
  c.sources = spread(c, static_cast<const char*>(from), 0);
  c.targets = spread(c, static_cast<char*>(to), c.bytes());
  check_overlap(c, c.sources[0], c.targets[0], c.targets.size(), comm->clique.rank);
  return submit(c);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  if (op != ncclSum) fail("the fake NCCL only sums");
  Collective c{"ncclReduceScatter", comm, stream, count, type, {}, {static_cast<char*>(to)}, true};
  c.sources = spread(c, static_cast<const char*>(from), c.bytes());
  check_overlap(c, c.targets[0], c.sources[0], c.sources.size(), comm->clique.rank);
  return submit(c);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  if (op != ncclSum) fail("the fake NCCL only sums");
  Collective c{"ncclAllReduce", comm, stream, count, type, {}, {static_cast<char*>(to)}, true};
  c.sources = spread(c, static_cast<const char*>(from), 0);
  check_overlap(c, c.targets[0], c.sources[0], 1, 0);
  return submit(c);
}

ncclResult_t ncclGroupStart() {
  process().group = std::make_unique<Collective>();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  Collective& c = group_member(comm, stream, type);
  if (std::exchange(c.sent.at(peer), count) != 0) fail("the fake NCCL takes one send to each peer in a group");
  c.sources.at(peer) = static_cast<const char*>(from);
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  Collective& c = group_member(comm, stream, type);
  if (std::exchange(c.received.at(peer), count) != 0) fail("the fake NCCL takes one receive from each peer in a group");
  c.targets.at(peer) = static_cast<char*>(to);
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::unique_ptr<Collective> group = std::exchange(process().group, nullptr);
  return group->comm != nullptr ? submit(*group) : ncclSuccess;
}
