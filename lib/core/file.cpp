#include "core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/folder.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"

namespace weft {

void fail_to(const char* verb, const Path& path) {
  const int code = errno;
  throw IoError(fmt::format("cannot {} {}", verb, path.string()), code);
}

std::string system_message() {
  return std::generic_category().message(errno);
}

File::File(Path path, Mode mode) : path_(std::move(path)) {
  constexpr std::array flags{O_RDONLY, O_RDWR, O_RDWR | O_CREAT | O_TRUNC, O_WRONLY};
  retry_io([&] {
    const int opened = ::open(path_.c_str(), flags.at(static_cast<size_t>(mode)) | O_CLOEXEC, 0666);
    if (opened < 0 && mode != Mode::read) fail_to("write", path_);
    if (opened < 0 && may_pass(errno)) fail_to("read", path_);
    if (opened < 0) {
      const std::string cause = system_message();
      throw PathError("cannot read {}: {}. Check the path.", path_.string(), cause);
    }
    descriptor_ = Handle<int, ::close>(opened);
    examine();
  });
}

File::File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {
  retry_io([&] { examine(); });
}

void File::examine() {
  struct stat status{};
  if (::fstat(descriptor(), &status) != 0) fail_to("examine", path_);
  if (S_ISDIR(status.st_mode)) throw PathError("{} is a folder, but a file is needed.", path_.string());
  inode_ = status.st_ino;
}

// An NFS server forgets a file that another host has replaced or removed, and waiting does not bring it back.
void File::fail_to_read() const {
  const int code = errno;
  if (code == ESTALE && stamp_of(path_).value_or(FileStamp{}).inode != inode_) {
    throw IoError(path_.string() + " was replaced or removed while it was being read", code, false);
  }
  throw IoError("cannot read " + path_.string(), code);
}

std::int64_t File::size() const {
  return retry_io([&] {
    struct stat status{};
    if (::fstat(descriptor(), &status) != 0) fail_to_read();
    return status.st_size;
  });
}

void File::read_at(std::int64_t offset, std::span<std::byte> bytes) const {
  retry_io([&] {
    while (!bytes.empty()) {
      const ssize_t count = ::pread(descriptor(), bytes.data(), bytes.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_to_read();
      if (count == 0) throw InputError("{} is truncated at byte {}. Copy or make it again.", path_.string(), size());
      bytes = bytes.subspan(count);
      offset += count;
      activity::tick();
    }
  });
}

void File::write_at(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    bytes = bytes.subspan(count);
    offset += count;
    activity::tick();
  }
}

void File::sync() const {
  if (::fsync(descriptor()) != 0) fail_to("write", path_);
  activity::tick();
}

void File::drop_cache() const {
  posix_fadvise(descriptor(), 0, 0, POSIX_FADV_DONTNEED);
}

std::string read_file(const Path& path, std::int64_t most_bytes) {
  const File file(path, File::Mode::read);
  const auto check_size = [&](std::int64_t size) {
    if (size <= most_bytes) return;
    throw InputError("{} has more than {}, which is too large for its purpose. Check that it is the right file.",
                     path.string(), format_bytes(most_bytes));
  };
  check_size(file.size());
  std::string bytes;
  // Read to the end, not to size(): pipes and files under /proc report none.
  for (std::string piece(1 << 16, '\0');;) {
    const ssize_t count = retry_io([&] {
      const ssize_t got = ::read(file.descriptor(), piece.data(), piece.size());
      if (got < 0 && errno != EINTR) fail_to("read", path);
      return got;
    });
    if (count == 0) return bytes;
    check_size(std::ssize(bytes) + count);
    bytes.append(piece, 0, std::max<ssize_t>(count, 0));
  }
}

std::string read_text_file(const Path& path, std::int64_t most_bytes) {
  std::string text = read_file(path, most_bytes);
  lines::check_utf8(text, {path.string()});
  return text;
}

}  // namespace weft
