#include "data/token_file.hpp"

#include "data/hdf5.hpp"
#include "data/stored_tokenizer.hpp"

namespace weft::token_file {
namespace {

hdf5::Type id_type(const Vocabulary& vocabulary) {
  if (vocabulary.size <= 1 << 8) return hdf5::Type::u8;
  return vocabulary.size <= 1 << 16 ? hdf5::Type::u16 : hdf5::Type::u32;
}

}  // namespace

int64_t id_bytes(const Vocabulary& vocabulary) {
  return hdf5::size_of(id_type(vocabulary));
}

Placement create(const Path& path, const Summary& summary, const Vocabulary& vocabulary,
                 const TokenizerSpec& tokenizer) {
  hdf5::Archive archive = hdf5::Archive::create(path);
  archive.set_int("/", "format_version", kFormatVersion);
  archive.set_int("/", "vocab_size", vocabulary.size);
  archive.set_int("/", "eos_id", vocabulary.eos_id);
  if (vocabulary.pad_id >= 0) archive.set_int("/", "pad_id", vocabulary.pad_id);
  archive.set_uint("/", "digest", summary.digest.value());
  write_tokenizer(archive, tokenizer);
  const int64_t offsets = archive.create_dataset("/offsets", hdf5::Type::u64, {summary.documents + 1});
  const int64_t tokens = archive.create_dataset("/tokens", id_type(vocabulary), {summary.tokens});
  archive.close();

  constexpr uint64_t zero = 0;
  File(path, File::Mode::update).write_at(offsets, std::as_bytes(std::span(&zero, 1)));
  return {.tokens = tokens, .document_ends = offsets + int64_t{sizeof zero}};
}

}  // namespace weft::token_file
