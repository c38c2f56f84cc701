#include "checkpoint/reader.hpp"

#include "checkpoint/checksum.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft {

namespace format = checkpoint_format;

CheckpointReader::CheckpointReader(const Path& path)
    : archive_(hdf5::Archive::open(path)), file_(path, File::Mode::read) {
  if (!archive_.has_attribute("/", "format") || archive_.get_string("/", "format") != format::kFormat) {
    throw InputError("{} is an HDF5 file, but not a Weft checkpoint. Check the path.", path.string());
  }
  const int64_t version = archive_.get_int("/", "format_version");
  if (version > kCheckpointVersion) {
    throw NewerFormatError("{} has format version {}, and this Weft reads up to version {}. Use a newer Weft.",
                           path.string(), version, kCheckpointVersion);
  }
  const std::string json = archive_.read_blob(format::kHeader);
  tokenizers_ = {read_tokenizer(archive_), read_tokenizer(archive_, format::kSourceTokenizer)};
  if (format::header_checksum(json, tokenizers_) != archive_.get_uint("/", "header_checksum")) {
    throw InputError("{} is damaged: its header does not match its checksum.", path.string());
  }
  try {
    header_ = header_from_json(json);
  } catch (const InputError& error) {
    const std::string_view why = error.what();
    throw InputError("{} has a header that Weft cannot use: {}{}", path.string(), why, why.ends_with('.') ? "" : ".");
  }
}

void CheckpointReader::read(format::Array array, const Parameter& parameter, int64_t first,
                            std::span<float> values) const {
  const std::string name = format::dataset_name(array, parameter.name);
  const hdf5::Dataset dataset = archive_.describe(name);
  if (dataset.type != hdf5::Type::f32 || dataset.shape != parameter.shape || !dataset.offset) {
    throw InputError("{} is damaged: {} is not a contiguous fp32 array of the model's shape.", file_.path().string(),
                     name);
  }
  file_.read_at(*dataset.offset + first * size_of(DType::f32), std::as_writable_bytes(values));
}

uint64_t CheckpointReader::read(format::Array array, Tensor local, const ShardedModel& model) const {
  uint64_t sum = 0;
  model.host.write(local, [&](std::span<float> values, int64_t index, int64_t first) {
    const Parameter& parameter = model.parameters()[index];
    read(array, parameter, first, values);
    sum += checksum(values, parameter, first);
  });
  return sum;
}

void CheckpointReader::verify(format::Array array, uint64_t checksum) const {
  uint64_t stored = 0;
  archive_.read(format::kChecksums, array, std::span(&stored, 1));
  if (checksum == stored) return;
  throw InputError("{} is damaged: {} does not match its checksum.", file_.path().string(),
                   format::kArrayGroups.at(array));
}

std::optional<CheckpointHeader> header_if_whole(const Path& path) {
  try {
    return CheckpointReader(path).header();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void read_arrays(const CheckpointReader* reader, std::span<const Tensor> arrays, const ShardedModel& model,
                 const Mesh& mesh) {
  for (size_t index = 0; index < arrays.size(); ++index) {
    const auto array = static_cast<format::Array>(index);
    uint64_t sum = 0;
    mesh.world().together([&] {
      if (reader != nullptr) sum = reader->read(array, arrays[index], model);
    });
    sum = mesh.shard().reduced(sum, Communicator::Op::sum);
    mesh.world().together([&] {
      if (reader != nullptr) reader->verify(array, sum);
    });
  }
}

}  // namespace weft
