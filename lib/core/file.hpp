#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "core/handle.hpp"
#include "core/limits.hpp"

namespace weft {

using Path = std::filesystem::path;

// A file read and written at explicit offsets, without locks. Every error names the file. A file that cannot be
// opened for reading, or that ends early, is an InputError.
class File {
 public:
  enum class Mode { read, update, create };

  File(Path path, Mode mode);

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  std::int64_t size() const;

  void read_at(std::int64_t offset, std::span<std::byte> bytes) const;
  void write_at(std::int64_t offset, std::span<const std::byte> bytes) const;

  // Returns once the data is on the disk.
  void sync() const;

 private:
  Path path_;
  Handle<int, ::close> descriptor_;
};

std::string read_file(const Path& path, std::int64_t most_bytes = limits::kWholeFileBytes);

// The same for text, which is refused if it begins with the mark of UTF-16.
std::string read_text_file(const Path& path, std::int64_t most_bytes = limits::kWholeFileBytes);

// Renames `from` over `to` and syncs the folder, so that after a crash `to` is the old file or the new one.
void rename_durably(const Path& from, const Path& to);

// The text for the current errno.
std::string system_message();

}  // namespace weft
