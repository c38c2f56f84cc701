#include "promises.hpp"

#include <set>

#include "core/text.hpp"

namespace weft::test {
namespace {

constexpr const char* kBest = "checkpoint_best.h5";

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// What a launch's log says that it did.
struct Claims {
  explicit Claims(const Outcome& outcome) {
    for (const std::string& line : split(outcome.all(), '\n')) {
      const size_t at = line.find(" (update ");
      if (at == std::string::npos) continue;
      const int64_t update = std::stoll(line.substr(at + 9));
      if (has(line, "| resuming from ")) resumed_from = update;
      if (!has(line, "| saved ")) continue;
      saved.insert(update);
      if (has(line, kBest)) best = update;
    }
  }

  std::optional<int64_t> resumed_from;
  std::set<int64_t> saved;
  std::optional<int64_t> best;
};

// The update before which no later launch may start.
std::optional<int64_t> safe_update(const Expected& expected, const Claims& claims) {
  return claims.saved.empty() ? expected.resumes_from : *claims.saved.rbegin();
}

bool holds(const SavedFiles& files, const SavedState& state) {
  return std::ranges::any_of(files, [&](const auto& file) { return file.second == state; });
}

bool is_moved_aside(const std::string& name) {
  return name.starts_with("abandoned-");
}

// Whether a file has that name and state, in any of the folders abandoned-N if it is in one.
bool holds_as(const SavedFiles& files, const std::string& name, const std::optional<SavedState>& state) {
  return std::ranges::any_of(files, [&](const auto& file) {
    return file.second == state && Path(file.first).filename() == Path(name).filename() &&
           is_moved_aside(file.first) == is_moved_aside(name);
  });
}

// An I/O error is not absence, damage or a rival.
void check_log(const Outcome& outcome, std::optional<int64_t> earliest, Words& broken) {
  for (const char* word : {"damaged", "another job", "Another job", "is truncated", "not restored"}) {
    if (has(outcome.all(), word)) broken.push_back(fmt::format("the log says \"{}\"", word));
  }
  const Claims claims(outcome);
  const bool trained = !claims.saved.empty() || has(outcome.all(), "num_updates");
  if (earliest && !claims.resumed_from && trained) broken.emplace_back("it started from zero over checkpoints");
  if (earliest && claims.resumed_from && claims.resumed_from < earliest) {
    broken.push_back(fmt::format("it resumed from update {}, but {} was saved", *claims.resumed_from, *earliest));
  }
}

void check_all_whole(const Snapshot& left, Words& broken) {
  for (const std::string& name : left.names) {
    if (has(name, ".damaged")) broken.push_back(name + " was set aside as damaged");
  }
  for (const auto& [name, state] : left.checkpoints) {
    if (!state) broken.push_back(name + " is not whole");
  }
}

// A save may go only when enough newer ones are there, and --after-save has succeeded on it.
void check_nothing_lost(const Expected& expected, const Claims& claims, const Snapshot& left, Words& broken) {
  for (const auto& [name, state] : expected.after.checkpoints) {
    const bool existed =
        holds(expected.before.checkpoints, *state) || (!is_moved_aside(name) && claims.saved.contains(state->updates));
    if (existed && !holds(left.checkpoints, *state)) broken.push_back("the save that belongs in " + name + " is gone");
  }

  std::set<int64_t> present;
  for (const auto& [name, state] : left.checkpoints) {
    if (state) present.insert(state->updates);
  }
  std::set<int64_t> made = claims.saved;
  for (const auto& [name, state] : expected.before.checkpoints) made.insert(state->updates);
  for (const int64_t update : made) {
    if (present.contains(update)) continue;
    if (std::distance(present.upper_bound(update), present.end()) < expected.keeps) {
      broken.push_back(fmt::format("update {} was removed before enough newer ones were saved", update));
    }
    const auto is_its_copy = [&](const auto& copy) { return copy.second && copy.second->updates == update; };
    if (!expected.after.copies.empty() && std::ranges::none_of(left.copies, is_its_copy)) {
      broken.push_back(fmt::format("update {} was removed before --after-save had copied it", update));
    }
  }
}

void check_best(const Expected& expected, const Claims& claims, const Snapshot& left, Words& broken) {
  std::optional<int64_t> best = claims.best;
  if (!best && !expected.goes_back && expected.before.checkpoints.contains(kBest)) {
    best = expected.before.checkpoints.at(kBest)->updates;
  }
  const auto found = left.checkpoints.find(kBest);
  if (best && (found == left.checkpoints.end() || !found->second || found->second->updates < *best)) {
    broken.push_back(fmt::format("{} has lost update {}", kBest, *best));
  }
}

// Of a launch that exited with 0.
void check_finished(const Expected& expected, const Outcome& outcome, const Snapshot& left, Words& broken) {
  const uint64_t hash = expected.after.checkpoints.at("checkpoint_last.h5")->weights_hash;
  if (!has(outcome.all(), fmt::format("weights_hash {:016x}", hash))) {
    broken.emplace_back("it did not reach the unbroken run's weights_hash");
  }
  for (const auto& [name, state] : expected.after.checkpoints) {
    if (!holds_as(left.checkpoints, name, state)) broken.push_back(name + " is missing, or not the unbroken run's");
  }
  for (const auto& [name, state] : expected.after.copies) {
    if (!holds(left.copies, *state)) broken.push_back("--after-save has not copied " + name);
  }
}

}  // namespace

Words broken_by_fault(const Expected& expected, const Fault& fault, const Outcome& outcome, const Snapshot& left) {
  Words broken;
  const Claims claims(outcome);
  check_log(outcome, expected.resumes_from, broken);
  check_all_whole(left, broken);
  check_nothing_lost(expected, claims, left, broken);
  check_best(expected, claims, left, broken);
  if (outcome.exit_code == 0) {
    check_finished(expected, outcome, left, broken);
  } else if (fault.span == Fault::Span::once) {
    broken.push_back(fmt::format("a single error ended it, with exit code {}", outcome.exit_code));
  } else if (fault.span != Fault::Span::kill && (outcome.exit_code > 2 || outcome.messages().empty())) {
    broken.push_back(fmt::format("it crashed, with exit code {}", outcome.exit_code));
  }
  return broken;
}

Words broken_by_next_launch(const Expected& expected, const Outcome& faulty, const Outcome& outcome,
                            const Snapshot& left) {
  if (outcome.exit_code != 0) return {fmt::format("it exited with {}", outcome.exit_code)};
  Words broken;
  check_log(outcome, safe_update(expected, Claims(faulty)), broken);
  check_all_whole(left, broken);
  check_finished(expected, outcome, left, broken);
  for (const std::string& name : left.names) {
    const bool is_expected = std::ranges::count(expected.after.names, name) > 0;
    if (is_expected || is_moved_aside(name)) continue;
    broken.push_back((name.ends_with(".tmp") ? "a temporary file" : name) + " is left over");
  }
  return broken;
}

}  // namespace weft::test
