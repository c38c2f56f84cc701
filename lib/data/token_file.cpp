#include "data/token_file.hpp"

#include <cstring>

#include "data/hdf5.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft::token_file {
namespace {

hdf5::Type id_type(const Vocabulary& vocabulary) {
  if (vocabulary.size <= 1 << 8) return hdf5::Type::u8;
  return vocabulary.size <= 1 << 16 ? hdf5::Type::u16 : hdf5::Type::u32;
}

template <class Stored>
void narrow_to(std::span<const int32_t> ids, std::vector<std::byte>& bytes) {
  bytes.resize(ids.size() * sizeof(Stored));
  std::byte* out = bytes.data();
  for (const int32_t id : ids) {
    const auto stored = static_cast<Stored>(id);
    std::memcpy(out, &stored, sizeof stored);
    out += sizeof stored;
  }
}

Placement add_stream(hdf5::Archive& archive, const std::string& group, const CorpusInfo& stream) {
  const std::string object = group.empty() ? "/" : group;
  if (!group.empty()) archive.create_group(group);
  archive.set_int(object, "format_version", kFormatVersion);
  archive.set_int(object, "vocab_size", stream.vocabulary.size);
  archive.set_int(object, "eos_id", stream.vocabulary.eos_id);
  if (stream.vocabulary.pad_id >= 0) archive.set_int(object, "pad_id", stream.vocabulary.pad_id);
  archive.set_uint(object, "digest", stream.digest);
  write_tokenizer(archive, stream.tokenizer, group + "/tokenizer");
  const int64_t offsets = archive.create_dataset(group + "/offsets", hdf5::Type::u64, {stream.documents + 1});
  const int64_t tokens = archive.create_dataset(group + "/tokens", id_type(stream.vocabulary), {stream.tokens});
  return {.tokens = tokens, .document_ends = offsets + int64_t{sizeof(uint64_t)}};
}

}  // namespace

int64_t id_bytes(const Vocabulary& vocabulary) {
  return hdf5::size_of(id_type(vocabulary));
}

void narrow(const Vocabulary& vocabulary, std::span<const int32_t> ids, std::vector<std::byte>& bytes) {
  const int64_t width = id_bytes(vocabulary);
  (width == 1 ? narrow_to<uint8_t> : (width == 2 ? narrow_to<uint16_t> : narrow_to<uint32_t>))(ids, bytes);
}

std::vector<Placement> create(const World& world, const Path& path, const std::vector<CorpusInfo>& streams,
                              const Languages* languages) {
  std::vector<Placement> placements(streams.size());
  world.on_root([&] {
    hdf5::Archive archive = hdf5::Archive::create(path);
    if (languages != nullptr) {
      archive.set_int("/", "format_version", kFormatVersion);
      archive.set_string("/", "source_lang", languages->source);
      archive.set_string("/", "target_lang", languages->target);
    }
    for (size_t side = 0; side < streams.size(); ++side) {
      const char* group = side == 0 ? kSourceGroup : kTargetGroup;
      placements[side] = add_stream(archive, languages != nullptr ? group : "", streams[side]);
    }
    archive.close();

    constexpr uint64_t zero = 0;
    const File file(path, File::Mode::update);
    for (const Placement& placement : placements) {
      file.write_at(placement.document_ends - int64_t{sizeof zero}, std::as_bytes(std::span(&zero, 1)));
    }
  });
  world.all().broadcast(std::as_writable_bytes(std::span(placements)), 0);
  return placements;
}

}  // namespace weft::token_file
