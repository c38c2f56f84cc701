#include "check/links.hpp"

#include <algorithm>

#include "core/activity.hpp"

namespace weft {
namespace {

constexpr int64_t kSmallestBytes = 8;
constexpr int64_t kFirstBytes = 64 << 10;
constexpr double kLongEnough = 0.25;  // seconds for one exchange
constexpr int kMostRepeats = 8;

// The slower side's time, so that both ranks take the same decisions.
double slower_side(const Communicator& pair, const Stopwatch& watch) {
  activity::tick();
  return pair.reduced(watch.seconds(), Communicator::Op::max);
}

double median_latency(const Communicator& pair, PairExchange& exchange) {
  exchange.run(kSmallestBytes);  // connects
  std::vector<double> times;
  for (const Stopwatch all; times.empty() || (times.size() < 200 && slower_side(pair, all) < 0.1);) {
    for (int i = 0; i < 10; ++i) {
      const Stopwatch one;
      exchange.run(kSmallestBytes);
      times.push_back(one.seconds());
    }
  }
  std::ranges::sort(times);
  return pair.reduced(times[times.size() / 2], Communicator::Op::max);
}

// The size doubles until it takes long enough, or is the largest. The best of a few exchanges at that size counts.
double best_gbits(const Communicator& pair, PairExchange& exchange) {
  const auto seconds_for = [&](int64_t bytes) {
    const Stopwatch watch;
    exchange.run(bytes);
    return slower_side(pair, watch);
  };
  int64_t bytes = kFirstBytes;
  // One exchange may be slow by chance, so it takes two to stop the doubling.
  const auto best_of_two = [&] {
    const double first = seconds_for(bytes);
    return first < kLongEnough ? first : std::min(first, seconds_for(bytes));
  };
  double best = best_of_two();
  while (best < kLongEnough && bytes < exchange.largest_bytes()) {
    bytes *= 2;
    best = best_of_two();
  }
  double spent = best;
  for (int repeat = 0; repeat < kMostRepeats && spent < kLongEnough; ++repeat) {
    const double seconds = seconds_for(bytes);
    best = std::min(best, seconds);
    spent += seconds;
  }
  return 8e-9 * static_cast<double>(bytes) / best;
}

}  // namespace

std::vector<std::vector<Link>> plan_rounds(const std::vector<int>& nodes, Reach reach) {
  std::vector<std::vector<int>> members(std::ranges::max(nodes) + 1);
  for (int rank = 0; rank < std::ssize(nodes); ++rank) members[nodes[rank]].push_back(rank);

  std::vector<std::vector<Link>> rounds(3);
  if (reach == Reach::inside_nodes) {
    for (const std::vector<int>& ranks : members) {
      for (size_t i = 0; i + 1 < ranks.size(); i += 2) rounds[0].push_back({ranks[i], ranks[i + 1]});
      if (ranks.size() > 1 && ranks.size() % 2 == 1) rounds[1].push_back({ranks.front(), ranks.back()});
    }
  } else {
    const size_t count = members.size();
    for (size_t i = 0; i + 1 < count; ++i) rounds[i % 2].push_back({members[i][0], members[i + 1][0]});
    if (count > 2) rounds[1 + count % 2].push_back({members.front()[0], members.back()[0]});
  }
  std::erase_if(rounds, [](const std::vector<Link>& round) { return round.empty(); });
  return rounds;
}

std::vector<Link> measure_links(const World& world, Reach reach, const OpenExchange& open) {
  std::vector<Link> links;
  for (const std::vector<Link>& round : plan_rounds(world.nodes(), reach)) {
    const auto mine = std::ranges::find_if(
        round, [&](const Link& link) { return link.from == world.rank() || link.to == world.rank(); });
    const Communicator pair = world.all().split(static_cast<int>(mine - round.begin()), world.rank());
    Link measured;
    if (mine != round.end()) {
      measured = *mine;
      const std::unique_ptr<PairExchange> exchange = open(pair, measured);
      measured.latency = median_latency(pair, *exchange);
      measured.gbits = best_gbits(pair, *exchange);
      exchange->close();
    }
    const std::vector<Link> of_rank = world.all().all_gather(measured);
    for (const Link& link : round) links.push_back(of_rank[link.from]);
  }
  return links;
}

}  // namespace weft
