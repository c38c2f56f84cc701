#pragma once

#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

namespace weft {

// Datasets' names and byte offsets.
using DatasetPlaces = std::vector<std::pair<std::string, int64_t>>;

// One rank's writes to the files of a save, which all get the same bytes while other ranks write other parts.
//
// Bytes are sent to the disk as they are written. That overlaps the disk with the checksums, keeps the last sync short
// enough for the watchdog, and takes little of the page cache.
class CheckedFiles {
 public:
  CheckedFiles() = default;
  explicit CheckedFiles(const std::vector<Path>& paths);

  // At most kMostBytes at a time.
  static constexpr int64_t kMostBytes = 4 << 20;
  void write(int64_t offset, std::span<const std::byte> bytes);
  void sync() const;

  // Once all ranks have synced. Throws unless the file system, not this host's cache, gives back what was written.
  void read_back();

 private:
  struct Extent {
    Range bytes;
    uint64_t hash = 0;
  };

  std::vector<File> files_;
  std::vector<Extent> written_;
  size_t settled_ = 0;
  int64_t unsettled_bytes_ = 0;
};

// For a file that has just been laid out. Finds a full disk before the arrays are written, where the file system can,
// and leaves no page of the file in this host's cache: an NFS client writes back the whole of a page that it has
// cached, which would undo another host's writes to that page. Returns the file's size.
int64_t reserve_and_sync(const Path& path);

}  // namespace weft
