// An index, if any, and its ids: fairseq's mmap and TNTIDX, Megatron's, llm.c's and nanoGPT's.
#include "corpus/indexed_dataset.hpp"
#include "fuzz.hpp"
#include "prep/foreign_splits.hpp"
#include "uses.hpp"

namespace weft::fuzz {

using namespace std::string_literals;

std::vector<Path> sources() {
  return {"lib/corpus/indexed_dataset.cpp"};
}

std::vector<Parts> seeds() {
  const std::string ids = bytes_of<uint16_t>({4, 5, 2, 6, 2});
  const std::string mmap = "MMIDIDX\0\0"s + bytes_of<int64_t>({1}) + '\x08' + bytes_of<int64_t>({2});
  const std::string sentences = bytes_of<int32_t>({3, 2}) + bytes_of<int64_t>({0, 6});
  std::string llmc = bytes_of<int32_t>({20240520, 1, 5});
  llmc.resize(1024);
  return {
      {mmap + sentences, ids},
      {mmap + bytes_of<int64_t>({3}) + sentences + bytes_of<int64_t>({0, 1, 2}), ids},
      {"TNTIDX\0\0"s + bytes_of<int64_t>({1, 4, 4, 2, 2, 0, 1, 2, 0, 3, 5, 3, 2}), bytes_of<int32_t>({5, 6, 3, 7, 3})},
      {"", llmc + ids},
      {"", ids}};
}

void consume(const Parts& parts) {
  write("train.bin", parts[1]);
  if (!parts[0].empty()) write("train.idx", parts[0]);

  // Named twice, the file is joined to itself.
  attempt([] {
    for (const ForeignSplit& split : open_foreign_splits({.from = "train.bin:train.bin", .vocab_size = 1000})) {
      use(*split.sides.at(0));
    }
  });
  if (parts[0].empty() || is_megatron("train")) return;
  write("dict.txt", "a 1\nb 1\nc 1\n");
  use(ParallelCorpus{.source = open_corpus(".", "train"), .target = open_corpus(".", "train")});
}

}  // namespace weft::fuzz
