#include "model/layers/expert_rounds.hpp"

namespace weft {
namespace {

// Returns the round that takes `window` of every queue, and raises `longest` to the length of each.
ExpertRound plan_round(std::span<const int64_t> counts, int members, int place, Range window, int64_t& longest) {
  const int64_t experts = std::ssize(counts) / members;
  const int64_t served = experts / members;
  ExpertRound round{.arrived = std::vector<Range>(members), .offsets = {0}};
  std::vector<int> sources;  // of the runs
  int64_t own_before = 0;    // this member's rows for the servers before
  for (int server = 0; server < members; ++server) {
    Range sent{own_before, own_before};
    int64_t queued = 0;
    for (int64_t expert = server * served; expert < (server + 1) * served; ++expert) {
      for (int source = 0; source < members; ++source) {
        const Range all{queued, queued + counts[source * experts + expert]};
        const Range now = all.intersect(window);
        queued = all.end;
        if (source == place) {
          const int64_t gone = all.intersect({0, window.begin}).size();
          sent = {sent.begin + gone, sent.end + gone + now.size()};
          own_before += all.size();
        }
        if (server != place || now.empty()) continue;
        round.runs.push_back({round.arrived[source].end, {now.begin - window.begin, now.end - window.begin}});
        sources.push_back(source);
        round.arrived[source].end += now.size();
      }
      if (server == place) round.offsets.push_back(window.intersect({0, queued}).size());
    }
    round.sent.push_back(sent);
    longest = std::max(longest, queued);
  }
  // So far each source's rows have been counted from 0.
  for (int source = 1; source < members; ++source) {
    const int64_t begin = round.arrived[source - 1].end;
    round.arrived[source] = {begin, begin + round.arrived[source].end};
  }
  for (size_t run = 0; run < sources.size(); ++run) round.runs[run].arrived += round.arrived[sources[run]].begin;
  return round;
}

}  // namespace

std::vector<ExpertRound> plan_expert_rounds(std::span<const int64_t> counts, int members, int place, int64_t capacity) {
  std::vector<ExpertRound> rounds;
  for (int64_t begin = 0, longest = 1; begin < longest; begin += capacity)
    rounds.push_back(plan_round(counts, members, place, {begin, begin + capacity}, longest));
  return rounds;
}

}  // namespace weft
