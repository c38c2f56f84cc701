// Edits to a token file: of a parallel corpus if there is a second part, and else of a single stream. With a third
// part it has checksums, which stop most edits before the other checks can see them. With a fourth it is the file of
// conversations, with /scored, that tests/chat keeps, and has its digest only if there is a third part.
#include <hdf5.h>

#include "corpus/block_checksums.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "fuzz.hpp"
#include "hdf5_edits.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr const char* kFile = "data/train.h5";

std::string valid_file(const std::vector<std::string>& groups, bool has_checksums) {
  constexpr uint64_t digest = 1;
  const TokenizerSpec tokenizer{"none", {{kDictionaryRole, "a 2\nb 1\n"}}};
  hdf5::Archive archive = hdf5::Archive::create("valid.h5");
  std::vector<std::pair<int64_t, std::string>> arrays;
  for (const std::string& group : groups) {
    const auto add = [&](const std::string& array, hdf5::Type type, const std::string& bytes) {
      const int64_t width = hdf5::size_of(type);
      arrays.emplace_back(archive.create_dataset(group + array, type, {std::ssize(bytes) / width}), bytes);
      if (!has_checksums) return;
      const std::string name = token_file::checksums_of(group, array);
      const uint64_t checksum = token_file::block_checksum(std::as_bytes(std::span(bytes)), digest, 0);
      arrays.emplace_back(archive.create_dataset(name, hdf5::Type::u64, {1}), bytes_of({checksum}));
      archive.set_int(name, token_file::kElementBytes, width);
    };
    add("/tokens", hdf5::Type::u8, "\4\5\2\2\5\2");
    add("/offsets", hdf5::Type::u64, bytes_of<int64_t>({0, 3, 4, 6}));
    archive.set_int(group + "/", "vocab_size", 6);
    archive.set_int(group + "/", "eos_id", 2);
    write_tokenizer(archive, tokenizer, group + "/tokenizer");
    if (!has_checksums) continue;
    archive.set_uint(group + "/", "digest", digest);
    archive.set_uint(group + "/tokenizer", token_file::kTokenizerChecksum, token_file::tokenizer_checksum(tokenizer));
  }
  archive.close();
  const File file("valid.h5", File::Mode::update);
  for (const auto& [offset, bytes] : arrays) file.write_at(offset, std::as_bytes(std::span(bytes)));
  return read_file("valid.h5");
}

std::string conversations(bool has_checksums) {
  write("valid.h5", source_file("tests/chat/format_2/train.h5"));
  if (!has_checksums) {
    const Handle<hid_t, H5Fclose> file(H5Fopen("valid.h5", H5F_ACC_RDWR, H5P_DEFAULT));
    H5Adelete(file.get(), "digest");
  }
  return read_file("valid.h5");
}

std::vector<std::string> objects_in(const std::vector<std::string>& groups) {
  std::vector<std::string> objects{"/"};
  for (const std::string& group : groups) {
    for (const char* name : {"/", "/tokens", "/offsets", "/tokenizer", "/tokenizer/dict.txt", "/tokenizer/other",
                             "/checksums", "/checksums/tokens", "/checksums/offsets", "/scored", "/checksums/scored"}) {
      objects.push_back(group + name);
    }
  }
  return objects;
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/corpus/token_file.cpp"};
}

std::vector<Parts> seeds() {
  return {{""},
          {"", "parallel"},
          {"", "", "checksums"},
          {"", "parallel", "checksums"},
          {"", "", "", "chat"},
          {"", "", "checksums", "chat"}};
}

void consume(const Parts& parts) {
  const bool is_chat = !parts[3].empty();
  const bool parallel = !parts[1].empty() && !is_chat;
  static const std::array<std::vector<std::string>, 2> groups{{{""}, {"/source", "/target", "/target_text"}}};
  static const std::array files{valid_file(groups[0], false), valid_file(groups[1], false), valid_file(groups[0], true),
                                valid_file(groups[1], true),  conversations(false),         conversations(true)};
  const bool has_checksums = !parts[2].empty();
  const std::string& file =
      is_chat ? files[has_checksums ? 5 : 4] : files[(has_checksums ? 2 : 0) + (parallel ? 1 : 0)];
  write(kFile, file);
  Outside outside(file);
  edit_hdf5(kFile, parts[0], objects_in(groups[parallel]),
            {"vocab_size", "eos_id", "pad_id", "format_version", "digest", "kind", "source_lang", "target_lang",
             token_file::kElementBytes, token_file::kTokenizerChecksum});
  outside.forbid();

  if (is_parallel("data")) return use(open_parallel_corpus("data:data", "train", {}));
  const std::unique_ptr<Corpus> corpus = open_corpus(is_chat ? "data:data" : "data", "train");
  use(*corpus);
  use(*make_tokenizer(*corpus->info().tokenizer));
}

}  // namespace weft::fuzz
