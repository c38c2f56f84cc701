// Edits to a token file: of a parallel corpus if there is a second part, and else of a single stream.
#include "data/stored_tokenizer.hpp"
#include "fuzz.hpp"
#include "hdf5_edits.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr const char* kFile = "data/train.h5";

std::string valid_file(const std::vector<std::string>& groups) {
  hdf5::Archive archive = hdf5::Archive::create("valid.h5");
  std::vector<std::pair<int64_t, std::string>> arrays;
  for (const std::string& group : groups) {
    arrays.emplace_back(archive.create_dataset(group + "/tokens", hdf5::Type::u8, {6}), "\4\5\2\2\5\2");
    arrays.emplace_back(archive.create_dataset(group + "/offsets", hdf5::Type::u64, {4}),
                        bytes_of<int64_t>({0, 3, 4, 6}));
    archive.set_int(group + "/", "vocab_size", 6);
    archive.set_int(group + "/", "eos_id", 2);
    write_tokenizer(archive, {"none", {{kDictionaryRole, "a 2\nb 1\n"}}}, group + "/tokenizer");
  }
  archive.close();
  const File file("valid.h5", File::Mode::update);
  for (const auto& [offset, bytes] : arrays) file.write_at(offset, std::as_bytes(std::span(bytes)));
  return read_file("valid.h5");
}

std::vector<std::string> objects_in(const std::vector<std::string>& groups) {
  std::vector<std::string> objects{"/"};
  for (const std::string& group : groups) {
    for (const char* name : {"/", "/tokens", "/offsets", "/tokenizer", "/tokenizer/dict.txt", "/tokenizer/other"}) {
      objects.push_back(group + name);
    }
  }
  return objects;
}

}  // namespace

std::vector<Parts> seeds() {
  return {{""}, {"", "parallel"}};
}

void consume(const Parts& parts) {
  const bool parallel = !parts[1].empty();
  static const std::array<std::vector<std::string>, 2> groups{{{""}, {"/source", "/target"}}};
  static const std::array files{valid_file(groups[0]), valid_file(groups[1])};
  write(kFile, files[parallel]);
  Outside outside(files[parallel]);
  edit_hdf5(kFile, parts[0], objects_in(groups[parallel]),
            {"vocab_size", "eos_id", "pad_id", "format_version", "digest", "kind", "source_lang", "target_lang"});
  outside.forbid();

  if (is_parallel("data")) return use(open_parallel_corpus("data:data", "train", {}));
  const std::unique_ptr<Corpus> corpus = open_corpus("data", "train");
  use(*corpus);
  use(*make_tokenizer(corpus->info().tokenizer));
}

}  // namespace weft::fuzz
