#include "core/sinks.hpp"

#include <fcntl.h>
#include <poll.h>

#include <atomic>
#include <cerrno>

#include "core/folder.hpp"

namespace weft {
namespace {

using Descriptor = Handle<int, ::close>;

class StreamSink : public Sink {
 public:
  StreamSink(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  void open() override {}

  void write(std::string_view records) override {
    if (is_torn_) put("\n");
    put(records);
  }

  // In a larger pipe, the rest can wait for a slow reader after this process has gone.
  void make_room() override { ::fcntl(descriptor_, F_SETPIPE_SZ, 1 << 20); }

 protected:
  bool is_open() const { return descriptor_ >= 0; }
  void attach(int descriptor, bool is_torn) {
    descriptor_ = descriptor;
    is_torn_ = is_torn;
  }

 private:
  void put(std::string_view text) {
    while (!text.empty()) {
      const ssize_t count = ::write(descriptor_, text.data(), text.size());
      if (count > 0) {
        is_torn_ = text[count - 1] != '\n';
        text.remove_prefix(count);
      } else if (count < 0 && errno == EAGAIN) {  // another process has made the stream non-blocking
        pollfd stream{descriptor_, POLLOUT, 0};
        ::poll(&stream, 1, -1);
      } else if (count == 0 || errno != EINTR) {
        fail_to("write", name_);
      }
    }
    is_torn_ = false;
  }

  std::atomic<int> descriptor_;
  Path name_;
  bool is_torn_ = false;
};

bool ends_within_a_line(const Path& path, int descriptor) {
  const off_t size = ::lseek(descriptor, 0, SEEK_END);
  const int opened = size > 0 ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (opened < 0) return false;
  const Descriptor reader(opened);
  char last = '\n';
  return ::pread(opened, &last, 1, size - 1) == 1 && last != '\n';
}

class FileSink final : public StreamSink {
 public:
  explicit FileSink(Path path) : StreamSink(-1, path.string()), path_(std::move(path)) {}

  void open() override {
    if (is_open()) return;
    file_ = create_with_folders(path_, O_APPEND);
    attach(file_.get(), ends_within_a_line(path_, file_.get()));
  }

 private:
  Path path_;
  Descriptor file_;
};

}  // namespace

std::unique_ptr<Sink> stream_sink(int descriptor, std::string name) {
  return std::make_unique<StreamSink>(descriptor, std::move(name));
}

std::unique_ptr<Sink> file_sink(Path path) {
  return std::make_unique<FileSink>(std::move(path));
}

// make_folder() would retry, and so log and tick.
Descriptor create_with_folders(const Path& path, int flags) {
  refresh_path(path.parent_path());
  std::error_code failure;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), failure);
  const int opened = ::open(path.c_str(), O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC | flags, 0666);
  if (opened >= 0) return Descriptor(opened);
  if (errno == ENOENT && failure) errno = failure.value();
  fail_to("write", path);
}

void write_all_at(int descriptor, std::int64_t offset, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to("write", path);
    bytes.remove_prefix(count);
    offset += count;
  }
}

}  // namespace weft
