#include "prep/chunk_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr double kRoundSeconds = 0.5;  // ranks meet this often, to share progress and errors
constexpr double kLogSeconds = 10;

// Collective. A core that several ranks may use counts as a fraction for each.
int share_of_cores(const World& world) {
  cpu_set_t mine;
  if (::sched_getaffinity(0, sizeof mine, &mine) != 0) CPU_ZERO(&mine);
  const std::vector<cpu_set_t> masks = world.node().all_gather(mine);
  double share = 0;
  for (size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &mine)) continue;
    int users = 0;
    for (const cpu_set_t& mask : masks) users += CPU_ISSET(core, &mask) ? 1 : 0;
    share += 1.0 / users;
  }
  return std::max(static_cast<int>(share + 0.5 - 1e-6), 1);
}

// The chunks of one file that are in this rank's share.
struct Lane {
  int64_t unclaimed = 0;
  std::atomic<int> queue = 0;  // threads that are in the first step, or wait for it

  // Sets `chunk` to the next one, and takes its first step. Returns false if that of an earlier one has thrown.
  bool take(int worker, int64_t& chunk) {
    const std::scoped_lock lock(mutex);
    chunk = next++;
    if (!first_step) return true;
    if (std::exchange(is_broken, true)) return false;
    first_step(worker, chunk);
    is_broken = false;
    --queue;
    return true;
  }

  std::mutex mutex;
  int64_t next = 0;
  ChunkPool::Work first_step;
  bool is_broken = false;
};

// What is left of a rank's share. It has at most one open lane for each thread.
class Lanes {
 public:
  Lanes(const ChunkList& source, Range share, const ChunkPool::Open& open)
      : source_(source), open_(open), unopened_(share), left_(share.size()) {}

  int64_t left() const { return left_; }
  int64_t bytes_done() const { return bytes_done_; }
  void finish(int64_t chunk) { bytes_done_ += source_.bytes_before(chunk + 1) - source_.bytes_before(chunk); }

  // Claims a chunk, in the earliest lane with the shortest queue.
  std::shared_ptr<Lane> claim() {
    auto best = std::ranges::min_element(lanes_, {}, [](const auto& lane) { return lane->queue.load(); });
    if (!unopened_.empty() && (best == lanes_.end() || (*best)->queue > 0)) {
      const size_t file = source_.file_of(unopened_.begin);
      best = lanes_.insert(lanes_.end(), std::make_shared<Lane>());
      (*best)->next = std::exchange(unopened_.begin, std::min(unopened_.end, source_.chunks_of(file).end));
      (*best)->unclaimed = unopened_.begin - (*best)->next;
      if (open_) (*best)->first_step = open_(file);
    }
    std::shared_ptr<Lane> lane = *best;
    if (lane->first_step) ++lane->queue;
    if (--lane->unclaimed == 0) lanes_.erase(best);
    --left_;
    return lane;
  }

 private:
  const ChunkList& source_;
  const ChunkPool::Open& open_;
  std::vector<std::shared_ptr<Lane>> lanes_;
  Range unopened_;
  int64_t left_;
  int64_t bytes_done_ = 0;
};

// Of several failures, that of the earliest chunk is thrown.
void run_round(Lanes& lanes, int workers, const ChunkPool::Work& work) {
  const Stopwatch round;
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed_chunk = INT64_MAX;
  const auto serve = [&](int worker) {
    std::unique_lock lock(mutex);
    while (lanes.left() > 0 && !failure && round.seconds() < kRoundSeconds) {
      std::shared_ptr<Lane> lane = lanes.claim();
      lock.unlock();
      int64_t chunk = 0;
      try {
        if (!std::exchange(lane, nullptr)->take(worker, chunk)) return;
        work(worker, chunk);
        activity::tick();
        lock.lock();
        lanes.finish(chunk);
      } catch (...) {
        lock.lock();
        if (chunk < failed_chunk) failure = std::current_exception();
        failed_chunk = std::min(failed_chunk, chunk);
      }
    }
  };
  {
    const int64_t useful = std::min<int64_t>(workers, lanes.left());
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < useful; ++worker) threads.emplace_back(serve, worker);
    serve(0);
  }
  if (failure) std::rethrow_exception(failure);
}

class Progress {
 public:
  Progress(std::string label, int64_t total) : label_(std::move(label)), total_(std::max<int64_t>(total, 1)) {}
  ~Progress() { log::status(""); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(int64_t done) {
    const double rate = static_cast<double>(std::max<int64_t>(done, 1)) / since_start_.seconds();
    const std::string text = fmt::format("{}: {}% of {}, {}/s, {} left", label_, 100 * done / total_,
                                         format_bytes(total_), format_bytes(static_cast<int64_t>(rate)),
                                         format_duration(static_cast<double>(total_ - done) / rate));
    if (log::is_terminal()) {
      log::status(text);
    } else if (since_line_.seconds() >= kLogSeconds) {
      log::info("{}", text);
      since_line_ = {};
    }
  }

 private:
  std::string label_;
  int64_t total_;
  Stopwatch since_start_;
  Stopwatch since_line_;
};

}  // namespace

ChunkPool::ChunkPool(const World& world, int64_t workers) : world_(world), workers_(share_of_cores(world)) {
  if (workers > 0) workers_ = checked_cast<int>(workers);
}

void ChunkPool::run(const ChunkList& source, const std::string& label, const Work& work, const Open& open) const {
  Progress progress(label, source.bytes_before(source.chunks()));
  for (Lanes lanes(source, share(source), open);;) {
    world_.together([&] { run_round(lanes, workers_, work); });
    if (!world_.all().any(lanes.left() > 0)) return;
    progress.show(world_.all().reduced(lanes.bytes_done(), Communicator::Op::sum));
  }
}

}  // namespace weft
