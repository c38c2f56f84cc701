#include "checkpoint/writer.hpp"

#include <fcntl.h>

#include <cerrno>

#include "checkpoint/checksum.hpp"
#include "checkpoint/format.hpp"
#include "core/activity.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft {
namespace {

namespace format = checkpoint_format;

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

// Makes the file with all but its arrays. Returns where each dataset lies: array by array, and then the checksums.
std::vector<int64_t> lay_out(const Path& path, const CheckpointContents& contents) {
  hdf5::Archive archive = hdf5::Archive::create(path);
  const std::string json = to_json(contents.header);
  archive.set_string("/", "format", format::kFormat);
  archive.set_int("/", "format_version", kCheckpointVersion);
  archive.set_uint("/", "header_checksum", format::header_checksum(json, contents.tokenizers));
  archive.write_blob(format::kHeader, json);
  write_tokenizer(archive, contents.tokenizers.target);
  write_tokenizer(archive, contents.tokenizers.source, format::kSourceTokenizer);
  std::vector<int64_t> offsets;
  for (size_t array = 0; array < contents.arrays.size(); ++array) {
    for (const Parameter& parameter : contents.model.parameters()) {
      offsets.push_back(
          archive.create_dataset(format::dataset_name(array, parameter.name), hdf5::Type::f32, parameter.shape));
      activity::tick();
    }
  }
  offsets.push_back(archive.create_dataset(format::kChecksums, hdf5::Type::u64, {std::ssize(contents.arrays)}));
  archive.close();
  return offsets;
}

}  // namespace

int64_t write_checkpoint(const std::vector<Path>& paths, const CheckpointContents& contents, const Mesh& mesh) {
  const World& world = mesh.world();
  const bool leads = mesh.shard().rank() == 0;
  const std::vector<Parameter>& parameters = contents.model.parameters();
  std::vector<int64_t> offsets(contents.arrays.size() * parameters.size() + 1);
  int64_t file_bytes = 0;
  world.together([&] {
    for (const Path& path : leads ? paths : std::vector<Path>{}) {
      offsets = lay_out(path, contents);
      const Output output(path);
      file_bytes = output.reserve();
      output.sync();
      output.forget({0, file_bytes});
    }
  });
  mesh.shard().broadcast(std::as_writable_bytes(std::span(offsets)), 0);

  std::vector<Output> outputs;
  std::array<uint64_t, 3> checksums{};
  world.together([&] {
    if (paths.empty()) return;
    for (const Path& path : paths) outputs.emplace_back(path);
    for (size_t array = 0; array < contents.arrays.size(); ++array) {
      contents.model.host.read(contents.arrays.at(array), [&](std::span<float> values, int64_t index, int64_t first) {
        const int64_t offset = offsets[array * parameters.size() + index] + first * size_of(DType::f32);
        for (Output& output : outputs) output.write(offset, std::as_bytes(values));
        checksums.at(array) += checksum(values, parameters[index], first);
      });
    }
    for (const Output& output : outputs) output.sync();
  });
  mesh.shard().all_reduce(std::span<uint64_t>(checksums), Communicator::Op::sum);

  world.together([&] {
    if (!leads) return;
    for (Output& output : outputs) {
      output.forget({offsets.back(), offsets.back()});
      output.write(offsets.back(), std::as_bytes(std::span(checksums)));
      output.sync();
    }
  });
  return world.all().reduced(file_bytes, Communicator::Op::max);
}

}  // namespace weft
