#include "core/activity.hpp"

#include <atomic>
#include <mutex>
#include <utility>

namespace weft {

const char* phase_name(Phase phase) {
  constexpr std::array<const char*, kPhaseCount> names{"start-up", "data",           "forward",    "backward",
                                                       "gather",   "reduce-scatter", "all-reduce", "update",
                                                       "audit",    "validate",       "save",       "finish"};
  return names.at(static_cast<size_t>(phase));
}

namespace activity {
namespace {

struct State {
  std::atomic<std::uint64_t> progress = 0;
  std::mutex mutex;  // guards `now` against snapshot()
  Snapshot now;
  std::atomic<bool> background_waits = false;
  std::atomic<bool> waits_for_background = false;
  std::array<double, kPhaseCount> seconds{};
  double seconds_waiting = 0;
  Stopwatch since_change;
  PhaseHook hook = nullptr;
};

thread_local bool is_background = false;

State& state() {
  static State instance;
  return instance;
}

Phase switch_to(Phase phase) {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  s.seconds.at(static_cast<size_t>(s.now.phase)) += std::exchange(s.since_change, {}).seconds();
  tick();
  return std::exchange(s.now.phase, phase);
}

bool set_waiting(bool waiting) {
  if (is_background) return state().background_waits.exchange(waiting);
  const std::lock_guard lock(state().mutex);
  tick();
  return std::exchange(state().now.waiting, waiting);
}

}  // namespace

void tick() {
  state().progress.fetch_add(1, std::memory_order_relaxed);
}

Snapshot snapshot() {
  const std::lock_guard lock(state().mutex);
  Snapshot copy = state().now;
  copy.progress = state().progress.load(std::memory_order_relaxed);
  copy.waiting |= state().waits_for_background && state().background_waits;
  return copy;
}

void set_update(std::int64_t update) {
  const std::lock_guard lock(state().mutex);
  state().now.update = update;
}

void set_detail(std::string_view detail) {
  const std::lock_guard lock(state().mutex);
  auto& text = state().now.detail;
  text.at(detail.copy(text.data(), text.size() - 1)) = '\0';
}

std::array<double, kPhaseCount> seconds_by_phase() {
  switch_to(state().now.phase);
  return state().seconds;
}

double seconds_waiting() {
  return state().seconds_waiting;
}

void set_phase_hook(PhaseHook hook) {
  state().hook = hook;
}

InPhase::InPhase(Phase phase) : outer_(state().now.phase) {
  if (outer_ != Phase::audit && outer_ != Phase::validate && outer_ != Phase::save) switch_to(phase);
  if (state().hook != nullptr) state().hook(phase_name(phase));
}

InPhase::~InPhase() {
  if (state().hook != nullptr) state().hook(nullptr);
  switch_to(outer_);
}

void enter_background() {
  is_background = true;
}

bool in_background() {
  return is_background;
}

WaitingForBackground::WaitingForBackground() {
  state().waits_for_background = true;
}

WaitingForBackground::~WaitingForBackground() {
  state().waits_for_background = false;
  tick();
}

Waiting::Waiting() : nested_(set_waiting(true)) {}

Waiting::~Waiting() {
  set_waiting(nested_);
  if (!nested_ && !is_background) state().seconds_waiting += watch_.seconds();
}

}  // namespace activity
}  // namespace weft
