#include "checkpoint/writer.hpp"

#include "checkpoint/checksum.hpp"
#include "checkpoint/format.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "kernels/half.hpp"

namespace weft {
namespace {

namespace format = checkpoint_format;

// Makes the file with all but its arrays. Returns where each dataset lies: array by array, then the checksums, and then
// the replicas' state.
DatasetPlaces lay_out(const Path& path, const CheckpointContents& contents, ReplicaStateWriter& replicas) {
  hdf5::Archive archive = hdf5::Archive::create(path);
  const std::string json = to_json(contents.header);
  archive.set_string("/", "format", format::kFormat);
  archive.set_int("/", "format_version", format_version(contents.header, contents.tokenizers));
  archive.set_uint("/", "header_checksum", format::header_checksum(json, contents.tokenizers));
  archive.set_uint("/", format::kJsonChecksum, hash_bytes(json));
  archive.write_blob(format::kHeader, json);
  write_tokenizer(archive, contents.tokenizers.target);
  write_tokenizer(archive, contents.tokenizers.source, format::kSourceTokenizer);
  DatasetPlaces places;
  const auto add = [&](const std::string& name, hdf5::Type type, const std::vector<int64_t>& shape) {
    places.emplace_back(name, archive.create_dataset(name, type, shape));
    activity::tick();
  };
  for (size_t array = 0; array < format::array_names().size(); ++array) {
    for (const Parameter& parameter : contents.model.parameters())
      add(format::dataset_name(array, parameter.name), hdf5::Type::f32, parameter.shape);
  }
  add(format::kChecksums, hdf5::Type::u64, {std::ssize(format::array_names())});
  replicas.lay_out(archive, places);
  archive.close();
  return places;
}

// The header and HDF5's own structures have checksums, which reading them verifies.
void read_back_layout(const Path& path, const DatasetPlaces& places) {
  File(path, File::Mode::read).drop_cache();
  const CheckpointReader reader(path);
  for (const auto& [name, offset] : places) {
    activity::tick();
    if (reader.archive().describe(name).offset.value_or(0) == offset) continue;
    throw Error("{} of {} came back from the file system other than it was written.", name, path.string());
  }
}

void for_each_run(const CheckpointContents& contents, size_t array, const HostAccess::Visit& visit) {
  constexpr int64_t kWrittenRunSize = 1 << 18;
  const Tensor local = contents.state.arrays.at(array);
  if (contents.state.device != nullptr) return contents.model.host.read(local, visit);
  std::vector<float> widened(local.dtype == DType::bf16 ? kWrittenRunSize : 0);
  for (const Piece& piece : contents.model.slicing.pieces()) {
    for (const Range run : split_range(piece.local, kWrittenRunSize)) {
      const std::span values(widened.empty() ? local.flat(run).as<float>() : widened.data(), run.size());
      if (!widened.empty())
        std::ranges::transform(std::span(local.flat(run).as<uint16_t>(), run.size()), values.begin(), bf16_to_float);
      visit(values, piece.parameter, piece.first + run.begin - piece.local.begin);
    }
  }
}

}  // namespace

Written write_checkpoint(const std::vector<Path>& paths, const CheckpointContents& contents,
                         std::optional<int> writing_group, const Mesh& mesh) {
  const World& world = mesh.world();
  const bool writes = writing_group == mesh.group();
  const bool leads = writes && mesh.shard().rank() == 0;
  const std::vector<Parameter>& parameters = contents.model.parameters();
  ReplicaStateWriter replicas(contents.state.replicas, writing_group, contents.model, mesh);
  Written written{.not_finite = replicas.not_finite()};

  DatasetPlaces places;
  std::vector<int64_t> offsets(format::array_names().size() * parameters.size() + 1);
  world.together([&] {
    if (!leads) return;
    for (const Path& path : paths) {
      places = lay_out(path, contents, replicas);
      written.file_bytes = reserve_and_sync(path);
    }
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = places[i].second;
  });
  mesh.shard().broadcast(std::as_writable_bytes(std::span(offsets)), 0);

  CheckedFiles output;
  std::vector<uint64_t> checksums(format::array_names().size());
  world.together([&] {
    if (writes || (writing_group && !contents.state.replicas.arrays.empty())) output = CheckedFiles(paths);
    for (size_t array = 0; writes && array < checksums.size(); ++array) {
      for_each_run(contents, array, [&](std::span<float> values, int64_t index, int64_t first) {
        output.write(offsets[array * parameters.size() + index] + first * size_of(DType::f32), std::as_bytes(values));
        checksums.at(array) += checksum(values, parameters[index], first);
        if (written.not_finite.empty() && !all_finite(values))
          written.not_finite = format::dataset_name(array, parameters[index].name);
      });
    }
  });
  written.weights_checksum = checksums[format::weights];
  mesh.shard().all_reduce(std::span<uint64_t>(checksums), Communicator::Op::sum);
  replicas.write(output);
  world.together([&] {
    if (leads) output.write(offsets.back(), std::as_bytes(std::span(checksums)));
    output.sync();
  });

  world.together([&] {
    output.read_back();
    for (size_t i = 0; leads && i < paths.size(); ++i) read_back_layout(paths[i], places);
  });
  written.file_bytes = world.all().reduced(written.file_bytes, Communicator::Op::max);
  return written;
}

}  // namespace weft
