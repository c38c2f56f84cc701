#include "batch/batch_feed.hpp"

#include "core/activity.hpp"

namespace weft {

BatchFeed::BatchFeed(const BatchPlan& plan)
    : plan_(plan), thread_([this](const std::stop_token& stop) { read_ahead(stop); }) {}

void BatchFeed::read_ahead(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return reading_; })) {
    const BatchPlace place = *requested_;
    lock.unlock();
    try {
      ahead_error_ = nullptr;
      plan_.load_share(ahead_, place.epoch, place.index, place.update);
    } catch (const std::exception&) {
      ahead_error_ = std::current_exception();
    }
    lock.lock();
    reading_ = false;
    changed_.notify_all();
  }
}

void BatchFeed::request(std::unique_lock<std::mutex>& lock, BatchPlace place) {
  if (requested_ == place) return;
  changed_.wait(lock, [this] { return !reading_; });
  requested_ = place;
  reading_ = true;
  changed_.notify_all();
}

const MicroBatch& BatchFeed::take(std::optional<BatchPlace> place, std::optional<BatchPlace> next) {
  const activity::InPhase phase(Phase::data);
  std::unique_lock lock(mutex_);
  if (place) {
    request(lock, *place);
    changed_.wait(lock, [this] { return !reading_; });
    std::swap(current_, ahead_);
    if (!error_) error_ = ahead_error_;
    requested_.reset();
  }
  if (next) request(lock, *next);
  return place && !error_ ? current_ : none_;
}

}  // namespace weft
