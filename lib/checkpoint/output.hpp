#pragma once

#include <fcntl.h>

#include <cerrno>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

namespace weft {

// Sends bytes to the disk as they are written. That overlaps the disk with the checksums, keeps the last sync short
// enough for the watchdog, and takes little of the page cache.
class Output {
 public:
  explicit Output(const Path& path) : file_(path, File::Mode::update) {}

  void write(int64_t offset, std::span<const std::byte> bytes) {
    file_.write_at(offset, bytes);
    if (bytes.size() >= 1 << 20) write_back(offset, std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
    recent_.push_back({offset, offset + std::ssize(bytes)});
    unsettled_ += std::ssize(bytes);
    for (; unsettled_ > kMaxUnsettledBytes; ++settled_) {
      const Range oldest = recent_[settled_];
      write_back(oldest.begin, oldest.size(), SYNC_FILE_RANGE_WAIT_BEFORE);
      posix_fadvise(file_.descriptor(), oldest.begin, oldest.size(), POSIX_FADV_DONTNEED);
      unsettled_ -= oldest.size();
    }
  }

  void sync() const { file_.sync(); }

  // Drops the pages round these bytes from the cache. An NFS client writes back the whole of a page that it has
  // cached, which would undo another host's writes to that page.
  void forget(Range bytes) const {
    constexpr int64_t margin = 4 << 20;  // more than any page
    const int64_t first = std::max<int64_t>(bytes.begin - margin, 0);
    posix_fadvise(file_.descriptor(), first, bytes.end + margin - first, POSIX_FADV_DONTNEED);
  }

  // Finds a full disk before anything is written, where the file system can.
  int64_t reserve() const {
    if (fallocate(file_.descriptor(), 0, 0, file_.size()) != 0) fail_if_serious();
    return file_.size();
  }

 private:
  static constexpr int64_t kMaxUnsettledBytes = 128 << 20;

  void write_back(int64_t offset, int64_t bytes, unsigned how) const {
    if (sync_file_range(file_.descriptor(), offset, bytes, how) != 0) fail_if_serious();
  }
  void fail_if_serious() const {
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO) {
      throw Error("cannot write {}: {}.", file_.path().string(), system_message());
    }
  }

  File file_;
  std::vector<Range> recent_;
  size_t settled_ = 0;
  int64_t unsettled_ = 0;
};

}  // namespace weft
