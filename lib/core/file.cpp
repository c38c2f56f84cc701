#include "core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace weft {

std::string system_message() {
  return std::generic_category().message(errno);
}

File::File(Path path, Mode mode) : path_(std::move(path)) {
  const int flags = mode == Mode::read ? O_RDONLY : (mode == Mode::update ? O_RDWR : O_RDWR | O_CREAT | O_TRUNC);
  const int opened = ::open(path_.c_str(), flags | O_CLOEXEC, 0666);
  if (opened < 0) {
    const std::string cause = system_message();
    if (mode == Mode::read) throw InputError("cannot read {}: {}. Check the path.", path_.string(), cause);
    throw Error("cannot write {}: {}.", path_.string(), cause);
  }
  descriptor_ = Handle<int, ::close>(opened);
  if (std::filesystem::is_directory(path_)) throw InputError("{} is a folder, but a file is needed.", path_.string());
}

std::int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor(), &status) != 0) throw Error("cannot examine {}: {}.", path_.string(), system_message());
  return status.st_size;
}

void File::read_at(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}.", path_.string(), system_message());
    if (count == 0) throw InputError("{} is truncated at byte {}. Copy or make it again.", path_.string(), size());
    bytes = bytes.subspan(count);
    offset += count;
    activity::tick();
  }
}

void File::write_at(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot write {}: {}.", path_.string(), system_message());
    bytes = bytes.subspan(count);
    offset += count;
    activity::tick();
  }
}

void File::sync() const {
  if (::fsync(descriptor()) != 0) throw Error("cannot write {}: {}.", path_.string(), system_message());
  activity::tick();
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
    const ssize_t count = ::read(file.descriptor(), piece.data(), piece.size());
    if (count < 0 && errno != EINTR) throw Error("cannot read {}: {}.", path.string(), system_message());
    if (count == 0) return bytes;
    check_size(std::ssize(bytes) + count);
    bytes.append(piece, 0, std::max<ssize_t>(count, 0));
  }
}

std::string read_text_file(const Path& path, std::int64_t most_bytes) {
  std::string text = read_file(path, most_bytes);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw InputError("{} is in UTF-16. Save it as UTF-8.", path.string());
  return text;
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) {
    throw Error("cannot rename {} to {}: {}.", from.string(), to.string(), system_message());
  }
  // Some file systems cannot sync a folder. The rename is atomic all the same.
  const int folder = ::open(to.has_parent_path() ? to.parent_path().c_str() : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

}  // namespace weft
