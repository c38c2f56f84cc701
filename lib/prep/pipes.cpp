#include "prep/pipes.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <bitset>
#include <cerrno>
#include <charconv>
#include <map>

#include "core/activity.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

// Taken before MPI opens descriptors of its own, which must not be mistaken for the user's.
const std::bitset<256> kInherited = [] {
  std::bitset<256> is_open;
  for (int number = 0; number < static_cast<int>(is_open.size()); ++number)
    is_open[number] = ::fcntl(number, F_GETFD) >= 0;
  return is_open;
}();

std::optional<size_t> descriptor_named(const Path& path) {
  if (path == "-" || path == "/dev/stdin") return STDIN_FILENO;
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return std::nullopt;
  const std::string digits = path.filename();
  size_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

File open_pipe(const Path& name) {
  Path path = name;
  if (const std::optional<size_t> number = descriptor_named(name)) {
    if (*number < kInherited.size() && kInherited[*number])
      return {name, ::fcntl(static_cast<int>(*number), F_DUPFD_CLOEXEC, 0)};
    // The shell gives <(...) to mpirun, which passes on only its name.
    const Path launcher = fmt::format("/proc/{}", ::getppid());
    path = launcher / "fd" / name.filename();
    if (!is_pipe(path) || read_file(launcher / "cmdline").find(name.native()) == std::string::npos) {
      throw InputError("{} did not reach rank 0. Pipe the text to standard input and give -, or use mkfifo.",
                       name.string());
    }
  }
  const int opened = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);  // the writer may come later
  if (opened < 0) throw InputError("cannot read {}: {}. Check the path.", name.string(), system_message());
  return {name, opened};
}

// Copies each pipe to the file of the same index, until all have ended.
void drain(const std::vector<File>& pipes, const std::vector<File>& copies, std::span<int64_t> sizes) {
  std::vector<pollfd> waiting(pipes.size());
  std::ranges::transform(pipes, waiting.begin(), [](const File& pipe) { return pollfd{pipe.descriptor(), POLLIN, 0}; });
  std::vector<std::byte> bytes(1 << 20);
  for (size_t left = pipes.size(); left > 0; activity::tick()) {  // a slow writer is no fault of this rank
    if (::poll(waiting.data(), waiting.size(), 100) <= 0) continue;
    for (size_t index = 0; index < pipes.size(); ++index) {
      if (waiting[index].revents == 0) continue;
      const ssize_t count = ::read(waiting[index].fd, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR && errno != EAGAIN) fail_to("read", pipes[index].path());
      if (count > 0) {
        copies[index].write_at(std::exchange(sizes[index], sizes[index] + count), std::span(bytes).first(count));
      } else if (count == 0) {
        waiting[index].fd = -1;
        --left;
      }
    }
  }
  for (const File& copy : copies) copy.sync();  // other hosts will read it, and NFS reports a failed write only now
}

}  // namespace

bool is_descriptor(const Path& path) {
  return descriptor_named(path).has_value();
}

bool is_pipe(const Path& path) {
  std::error_code error;  // which whoever opens the path will meet
  return is_descriptor(path) || std::filesystem::is_fifo(path, error);
}

void save_pipes(const World& world, const std::vector<TextFile*>& files, Destination& destination) {
  std::map<Path, size_t> numbers;  // a pipe may be named twice, as a file may
  std::vector<TextFile> saved;
  const auto key_of = [](const Path& path) -> Path {
    const std::optional<size_t> number = descriptor_named(path);
    return number ? Path(fmt::format("/dev/fd/{}", *number)) : path.lexically_normal();
  };
  for (const TextFile* file : files) {
    if (file->bytes != TextFile::kPipe || !numbers.emplace(key_of(file->path), saved.size()).second) continue;
    saved.push_back({.path = destination.scratch(), .pipe = file->path == "-" ? "/dev/stdin" : file->path});
  }
  if (saved.empty()) return;
  std::vector<int64_t> sizes(saved.size());
  world.on_root([&] {
    std::vector<File> pipes;
    std::vector<File> copies;
    for (const TextFile& file : saved) {
      pipes.push_back(open_pipe(file.pipe));
      copies.emplace_back(file.path, File::Mode::create);
      log::info("reading {} to its end", file.pipe.string());
    }
    drain(pipes, copies, sizes);
  });
  world.all().all_reduce(sizes, Communicator::Op::sum);
  for (TextFile* file : files) {
    if (file->bytes != TextFile::kPipe) continue;
    const size_t number = numbers.at(key_of(file->path));
    *file = saved[number];
    file->bytes = sizes[number];
  }
}

}  // namespace weft
