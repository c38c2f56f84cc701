#include "core/io_error.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <system_error>
#include <thread>

#include "core/log.hpp"

namespace weft {
namespace {

std::atomic<double> retry_seconds = kDefaultIoRetrySeconds;

}  // namespace

IoError::IoError(const std::string& what, int code) : IoError(what, code, weft::may_pass(code)) {}

IoError::IoError(const std::string& what, int code, bool may_pass)
    : Error("{}: {}.", what, std::generic_category().message(code)), code_(code), may_pass_(may_pass) {}

bool may_pass(int code) {
  const auto lasting = {ENOENT, ENOTDIR,      EISDIR, EEXIST, EACCES, EPERM, EROFS,  ELOOP,  ENXIO,
                        EINVAL, ENAMETOOLONG, EFBIG,  ESPIPE, EMLINK, EXDEV, ENOSYS, ENOTSUP};
  return std::ranges::count(lasting, code) == 0;
}

void set_io_retry_seconds(double seconds) {
  retry_seconds = seconds;
}

bool Backoff::is_over() const {
  return failures_ >= 2 && since_first_->seconds() >= retry_seconds;
}

void Backoff::pause(const std::string& failure) {
  if (failures_ == 0) {
    since_first_.emplace();
    log::warn("{} Trying again for {:g} s (--io-retry-seconds).", failure, retry_seconds.load());
  }
  const double seconds = std::min({0.01 * std::pow(3, failures_++), 2.0, retry_seconds - since_first_->seconds()});
  for (const Stopwatch watch; watch.seconds() < seconds; activity::tick()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace weft
