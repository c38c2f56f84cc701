#include "corpus/token_file.hpp"

#include <cstring>

#include "corpus/block_checksums.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "hdf5/archive.hpp"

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

ArrayPlace add_array(hdf5::Archive& archive, const std::string& group, const std::string& array, hdf5::Type type,
                     int64_t elements) {
  ArrayPlace place{.bytes = elements * hdf5::size_of(type)};
  const std::string checksums = checksums_of(group, array);
  place.checksums = archive.create_dataset(checksums, hdf5::Type::u64, {ceil_div(place.bytes, kBlockBytes)});
  archive.set_int(checksums, kElementBytes, hdf5::size_of(type));
  place.elements = archive.create_dataset(group + array, type, {elements});
  return place;
}

Placement add_stream(hdf5::Archive& archive, const std::string& group, const CorpusInfo& stream) {
  const std::string object = group.empty() ? "/" : group;
  if (!group.empty()) archive.create_group(group);
  archive.set_int(object, "format_version", stream.has_scored ? kScoredFormatVersion : kFormatVersion);
  archive.set_int(object, "vocab_size", stream.vocabulary.size);
  archive.set_int(object, "eos_id", stream.vocabulary.eos_id);
  if (stream.vocabulary.pad_id >= 0) archive.set_int(object, "pad_id", stream.vocabulary.pad_id);
  archive.set_uint(object, "digest", stream.digest);
  const std::string tokenizer = group + "/tokenizer";
  write_tokenizer(archive, *stream.tokenizer, tokenizer);
  if (archive.exists(tokenizer)) archive.set_uint(tokenizer, kTokenizerChecksum, tokenizer_checksum(*stream.tokenizer));
  const ArrayPlace offsets = add_array(archive, group, "/offsets", hdf5::Type::u64, stream.documents + 1);
  const ArrayPlace tokens = add_array(archive, group, "/tokens", id_type(stream.vocabulary), stream.tokens);
  if (!stream.has_scored) return {.tokens = tokens, .offsets = offsets};
  return {tokens, offsets, add_array(archive, group, "/scored", hdf5::Type::u8, stream.tokens)};
}

}  // namespace

int64_t id_bytes(const Vocabulary& vocabulary) {
  return hdf5::size_of(id_type(vocabulary));
}

void narrow(const Vocabulary& vocabulary, std::span<const int32_t> ids, std::vector<std::byte>& bytes) {
  const int64_t width = id_bytes(vocabulary);
  (width == 1 ? narrow_to<uint8_t> : (width == 2 ? narrow_to<uint16_t> : narrow_to<uint32_t>))(ids, bytes);
}

std::vector<Placement> lay_out(const Path& path, const std::vector<CorpusInfo>& streams, const Languages* languages) {
  hdf5::Archive archive = hdf5::Archive::create(path);
  if (languages != nullptr) {
    archive.set_int("/", "format_version", kFormatVersion);
    archive.set_string("/", "source_lang", languages->source);
    archive.set_string("/", "target_lang", languages->target);
  }
  std::vector<Placement> placements(streams.size());
  for (size_t stream = 0; stream < streams.size(); ++stream) {
    placements[stream] = add_stream(archive, languages != nullptr ? kGroups.at(stream) : "", streams[stream]);
  }
  archive.close();
  return placements;
}

}  // namespace weft::token_file
