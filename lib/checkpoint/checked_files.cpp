#include "checkpoint/checked_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <memory>

#include "core/hash.hpp"

namespace weft {
namespace {

constexpr int64_t kMostUnsettledBytes = 128 << 20;

uint64_t hash_of(std::span<const std::byte> bytes) {
  return hash_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// For calls that a file system need not have.
void check_optional(int status, const File& file) {
  if (status != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EIO)) fail_to("write", file.path());
}

// Reads with O_DIRECT where the file system has it, and otherwise after dropping the cache.
class UncachedReader {
 public:
  explicit UncachedReader(const Path& path) : file_(path, File::Mode::read) {
    if (!buffer_) throw std::bad_alloc();
    file_.drop_cache();
    ::fcntl(file_.descriptor(), F_SETFL, O_DIRECT);
  }
  ~UncachedReader() { file_.drop_cache(); }
  UncachedReader(const UncachedReader&) = delete;
  UncachedReader& operator=(const UncachedReader&) = delete;

  // Valid until the next call. Fewer bytes come back if the file is too short.
  std::span<const std::byte> read(Range range) {
    const int64_t first = range.begin / page_ * page_;
    const int64_t end = round_up(range.end, page_);
    int64_t reached = first;
    retry_io([&] {
      while (reached < range.end) {
        const ssize_t count = ::pread(file_.descriptor(), buffer_.get() + (reached - first), end - reached, reached);
        if (count == 0) return;
        if (count > 0) {
          reached += count;
        } else if (errno == EINVAL && std::exchange(is_direct_, false)) {
          ::fcntl(file_.descriptor(), F_SETFL, 0);
        } else if (errno != EINTR) {
          fail_to("read back", file_.path());
        }
      }
    });
    activity::tick();
    return {buffer_.get() + (range.begin - first), static_cast<size_t>(range.intersect({first, reached}).size())};
  }

 private:
  File file_;
  bool is_direct_ = true;
  int64_t page_ = ::sysconf(_SC_PAGESIZE);  // some file systems read directly only in whole pages, of 64 kB on Grace
  std::unique_ptr<std::byte, void (*)(void*)> buffer_{
      static_cast<std::byte*>(std::aligned_alloc(page_, CheckedFiles::kMostBytes + 2 * page_)), std::free};
};

}  // namespace

CheckedFiles::CheckedFiles(const std::vector<Path>& paths) {
  for (const Path& path : paths) files_.emplace_back(path, File::Mode::write);
}

void CheckedFiles::write(int64_t offset, std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > kMostBytes) throw Error("{} bytes are too many for one write", bytes.size());
  for (const File& file : files_) {
    file.write_at(offset, bytes);
    if (bytes.size() < 1 << 20) continue;
    check_optional(sync_file_range(file.descriptor(), offset, std::ssize(bytes), SYNC_FILE_RANGE_WRITE), file);
  }
  written_.push_back({{offset, offset + std::ssize(bytes)}, hash_of(bytes)});
  unsettled_bytes_ += std::ssize(bytes);
  for (; unsettled_bytes_ > kMostUnsettledBytes; ++settled_) {
    const Range oldest = written_[settled_].bytes;
    for (const File& file : files_) {
      check_optional(sync_file_range(file.descriptor(), oldest.begin, oldest.size(), SYNC_FILE_RANGE_WAIT_BEFORE),
                     file);
      posix_fadvise(file.descriptor(), oldest.begin, oldest.size(), POSIX_FADV_DONTNEED);
    }
    unsettled_bytes_ -= oldest.size();
  }
}

void CheckedFiles::sync() const {
  for (const File& file : files_) file.sync();
}

// Extents that lie close together are read in one call.
void CheckedFiles::read_back() {
  constexpr int64_t kLargestGap = 64 << 10;
  std::ranges::sort(written_, {}, [](const Extent& extent) { return extent.bytes.begin; });
  for (const File& file : files_) {
    UncachedReader reader(file.path());
    for (auto next = written_.begin(); next != written_.end();) {
      const auto first = next++;
      Range window = first->bytes;
      while (next != written_.end() && next->bytes.begin - window.end <= kLargestGap &&
             next->bytes.end - window.begin <= kMostBytes) {
        window.end = (next++)->bytes.end;
      }
      const std::span<const std::byte> bytes = reader.read(window);
      for (const Extent& extent : std::span(first, next)) {
        const Range place = extent.bytes;
        const bool is_there = place.end - window.begin <= std::ssize(bytes);
        if (is_there && hash_of(bytes.subspan(place.begin - window.begin, place.size())) == extent.hash) continue;
        throw Error("bytes {} to {} of {} came back from the file system other than they were written.", place.begin,
                    place.end, file.path().string());
      }
    }
  }
}

int64_t reserve_and_sync(const Path& path) {
  const File file(path, File::Mode::write);
  const int64_t bytes = file.size();
  check_optional(fallocate(file.descriptor(), 0, 0, bytes), file);
  file.sync();
  file.drop_cache();
  return bytes;
}

}  // namespace weft
