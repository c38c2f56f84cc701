#include "checkpoint/writer.hpp"

#include "checkpoint/checksum.hpp"
#include "checkpoint/format.hpp"
#include "checkpoint/output.hpp"
#include "checkpoint/replica_state.hpp"
#include "core/activity.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft {
namespace {

namespace format = checkpoint_format;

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
  if (contents.replicas != nullptr) contents.replicas->lay_out(archive);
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
