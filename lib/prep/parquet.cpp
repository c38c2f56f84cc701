#include "prep/parquet.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "core/activity.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kPartBytes = 16 * limits::kMiB;  // of the file; each part costs the start of a process
constexpr int kExitRefused = 2;

struct Channel {
  Handle<int, ::close> from;
  Handle<int, ::close> to;

  explicit Channel(int flags) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | flags) != 0) throw Error("cannot open a pipe: {}.", system_message());
    from = Handle<int, ::close>(ends[0]);
    to = Handle<int, ::close>(ends[1]);
  }
};

class ParquetRows final : public ByteStream {
 public:
  explicit ParquetRows(const TextFile& file) : name_(file.name()), stored_(file.bytes) {
    const ParquetPart& part = *file.parquet;
    std::vector<std::string> words{program_, file.path, std::to_string(part.part), std::to_string(part.parts)};
    if (part.column) words.push_back(*part.column);
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, rows_.to.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors_.to.get(), STDERR_FILENO);
    const int error = posix_spawn(&pid_, program_.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    rows_.to = {};
    errno = error;
    if (error == ENOENT) {
      throw InputError(
          "{} is a Parquet file, but this Weft was built without Apache Arrow: there is no {}. Run `pip install "
          "pyarrow` and build again, as \"Parquet\" in INSTALL says, or convert the file to JSON Lines.",
          name_, program_);
    }
    if (error != 0) throw Error("cannot run {}: {}.", program_, system_message());
  }

  ~ParquetRows() override {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    wait_for_exit();
  }

  size_t read(std::span<char> bytes) override {
    limits::check_unpacked(given_, stored_, name_, "convert it to JSON Lines");
    ssize_t count = 0;
    while ((count = ::read(rows_.from.get(), bytes.data(), bytes.size())) < 0) {
      if (errno != EINTR) fail_to("read from", program_);
    }
    activity::tick();
    if (count == 0 && pid_ != 0) check(wait_for_exit());
    given_ += count;
    return count;
  }

 private:
  int wait_for_exit() {
    int status = -1;
    while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
    pid_ = 0;
    return status;
  }

  void check(int status) const {
    if (status == 0) return;
    std::string said(1 << 12, '\0');
    said.resize(std::max<ssize_t>(::read(errors_.from.get(), said.data(), said.size()), 0));
    if (WIFEXITED(status) && WEXITSTATUS(status) == kExitRefused) throw InputError("{}{}", name_, said);
    if (WIFSIGNALED(status)) {
      throw InputError("{} cannot be read as Parquet: Arrow ended with signal {}. Copy it again, or free some memory.",
                       name_, WTERMSIG(status));
    }
    throw InputError("{} is a Parquet file, but {} does not run: {}. Install the Arrow that it was built with.", name_,
                     program_, trim(said));
  }

  std::string name_;
  int64_t stored_;
  int64_t given_ = 0;
  std::string program_ = std::filesystem::read_symlink("/proc/self/exe").replace_filename("weft-parquet");
  Channel rows_{0};
  Channel errors_{O_NONBLOCK};  // read only at the end, so the program must not wait for room in it
  pid_t pid_ = 0;
};

}  // namespace

std::vector<TextFile> parquet_parts(const TextFile& file, const std::optional<std::string>& column) {
  std::vector<TextFile> parts(std::max<int64_t>(ceil_div(file.bytes, kPartBytes), 1), file);
  for (int64_t part = 0; part < std::ssize(parts); ++part)
    parts[part].parquet = ParquetPart{part, std::ssize(parts), column};
  return parts;
}

std::unique_ptr<ByteStream> read_parquet(const TextFile& file) {
  return std::make_unique<ParquetRows>(file);
}

}  // namespace weft
