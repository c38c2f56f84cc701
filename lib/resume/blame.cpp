#include "resume/blame.hpp"

#include <algorithm>
#include <ranges>

namespace weft {
namespace {

constexpr int64_t kReach = Spikes::kSettlingUpdates;  // for so long a spike is recent, and a stretch may be so long
constexpr size_t kLatest = 4;
constexpr size_t kOnsets = 3;
constexpr int64_t kBeforeOnset = kLatest - 1;  // so a spike hides none of the latest that came before it
constexpr size_t kMostSingles = 8;
constexpr int64_t kMostInARow = 3;  // that are passed over on the spot

void keep_last(std::vector<BatchSpan>& spans, size_t count) {
  if (spans.size() > count) spans.erase(spans.begin(), spans.end() - static_cast<ptrdiff_t>(count));
}

bool is_recent(const Progress& progress, const BatchSpan& update) {
  return progress.work() <= update.work + kReach;
}

// A divergence leaves a spike of its own in the checkpoint, at the update to come. That one does not count.
bool has_spike_since(const Progress& progress, int64_t first, int64_t last) {
  return std::ranges::any_of(progress.spikes.open,
                             [&](const Spikes::Spike& spike) { return first <= spike.since && spike.since <= last; });
}

bool is_reeling(const Progress& progress) {
  const std::vector<BatchSpan>& onsets = progress.suspects.onsets;
  return !onsets.empty() && is_recent(progress, onsets.back()) && has_spike_since(progress, 0, progress.work());
}

// The likeliest first. What follows a spike that is still open is its result, and no suspect.
std::vector<BatchSpan> line_up(const Progress& progress, const BatchSpan& after) {
  const Suspects& suspects = progress.suspects;
  std::vector<BatchSpan> line;
  const auto add = [&](const std::vector<BatchSpan>& updates) {
    for (const BatchSpan& update : std::views::reverse(updates)) {
      if (update.start() <= after.start()) continue;
      if (line.size() < kMostSingles && std::ranges::count(line, update) == 0) line.push_back(update);
    }
  };
  add(suspects.onsets);
  if (!is_reeling(progress)) add(suspects.latest);
  add(suspects.before_onsets);

  std::optional<BatchSpan> stretch;
  for (const BatchSpan& update : line) {
    if (is_recent(progress, update) && (!stretch || update.work < stretch->work)) stretch = update;
  }
  if (!stretch || suspects.latest.empty() || stretch->work == progress.work()) return line;
  stretch->last_epoch = suspects.latest.back().last_epoch;
  stretch->end = suspects.latest.back().end;
  line.push_back(*stretch);
  return line;
}

// A save with the work just before a pass may have been made after it, so undoing one takes an earlier save.
int64_t before_pass(const BatchSpan& pass) {
  return pass.work - 2;
}

std::optional<Blame> blame_weights(const Progress& progress) {
  Rewinds rewinds = progress.rewinds;
  const bool is_on_trial = rewinds.trial_until > 0;
  // A trial's last suspect stays passed over, and then only later batches can be at fault. So does a course's first
  // update, since no save is sure to be from before that pass.
  const bool retries =
      is_on_trial && !rewinds.untried.empty() && before_pass(rewinds.blamed.back()) >= progress.course.since;
  if (!retries) rewinds.untried = line_up(progress, is_on_trial ? rewinds.blamed.back() : BatchSpan{.epoch = 0});
  if (rewinds.untried.empty()) return std::nullopt;
  const BatchSpan suspect = rewinds.untried.front();
  rewinds.untried.erase(rewinds.untried.begin());

  int64_t back_to = suspect.work - 1;
  auto parting = suspect.start();
  if (retries) {
    back_to = std::min(back_to, before_pass(rewinds.blamed.back()));
    parting = std::min(parting, rewinds.blamed.back().start());
    rewinds.blamed.pop_back();
  }
  // The weights may have been all that was wrong with these. One that fails again is passed over again.
  std::erase_if(rewinds.not_finite, [&](const BatchSpan& pass) { return pass.start() >= parting; });
  rewinds.blamed.push_back(suspect);
  rewinds.trial_until = std::max(rewinds.trial_until, progress.work() + 1);
  ++rewinds.returns;
  return Blame{suspect, std::max(back_to, progress.course.since), rewinds};
}

std::optional<Blame> blame_batches(const Progress& progress, const Update& failed) {
  Rewinds rewinds = progress.rewinds;
  const BatchSpan batches = BatchSpan::of(progress.work() + 1, failed.epoch, failed.batches);
  if (std::ranges::count(rewinds.not_finite, batches.work, &BatchSpan::work) >= kMostInARow) return std::nullopt;
  rewinds.not_finite.push_back(batches);
  return Blame{batches, std::nullopt, rewinds};
}

}  // namespace

void note_update(Progress& progress, const Update& update, bool spiked, Verdict verdict) {
  auto& [latest, onsets, before_onsets] = progress.suspects;
  const int64_t work = progress.work();
  BatchSpan batches = BatchSpan::of(work, update.epoch, update.batches);
  batches.repeats_alike = verdict == Verdict::repeats_alike;
  const bool goes_on = !onsets.empty() && is_recent(progress, onsets.back()) && has_spike_since(progress, 0, work - 1);
  if (spiked && !goes_on) {
    onsets.push_back(batches);
    for (const BatchSpan& earlier : latest) {
      if (earlier.work >= work - kBeforeOnset) before_onsets.push_back(earlier);
    }
  }
  latest.push_back(batches);
  keep_last(latest, kLatest);
  keep_last(onsets, kOnsets);
  std::erase_if(onsets, [&](const BatchSpan& onset) {
    return !is_recent(progress, onset) && !has_spike_since(progress, onset.work, onset.work + kReach);
  });
  std::erase_if(before_onsets, [&](const BatchSpan& earlier) {
    return std::ranges::none_of(progress.suspects.onsets, [&](const BatchSpan& onset) {
      return earlier.work < onset.work && earlier.work >= onset.work - kBeforeOnset;
    });
  });

  Rewinds& rewinds = progress.rewinds;
  if (rewinds.trial_until == 0 || work <= rewinds.trial_until || is_reeling(progress)) return;
  rewinds.trial_until = 0;
  rewinds.untried.clear();
}

const BatchSpan* passed_over(const Progress& progress, const Update& update) {
  const BatchSpan batches = BatchSpan::of(0, update.epoch, update.batches);
  for (const std::vector<BatchSpan>* passes : {&progress.rewinds.not_finite, &progress.rewinds.blamed}) {
    const auto found = std::ranges::find_if(*passes, [&](const BatchSpan& pass) { return pass.contains(batches); });
    if (found != passes->end()) return &*found;
  }
  return nullptr;
}

int64_t furthest_rewind(const Progress& progress) {
  const auto& [latest, onsets, before_onsets] = progress.suspects;
  const Rewinds& rewinds = progress.rewinds;
  int64_t work = before_pass({.work = progress.work() + 1});
  for (const std::vector<BatchSpan>* updates : {&latest, &onsets, &before_onsets, &rewinds.untried}) {
    for (const BatchSpan& update : *updates) work = std::min(work, before_pass(update));
  }
  if (rewinds.trial_until > 0) work = std::min(work, before_pass(rewinds.blamed.back()));
  return std::max(work, progress.course.since);
}

std::optional<Blame> decide_blame(const Progress& progress, const std::optional<Update>& failed, int64_t most) {
  std::optional<Blame> blame = failed ? blame_batches(progress, *failed) : std::nullopt;
  if (!blame || is_reeling(progress)) {
    if (std::optional<Blame> earlier = blame_weights(progress)) blame = std::move(earlier);
  }
  return blame && blame->rewinds.count() <= most ? blame : std::nullopt;
}

}  // namespace weft
