#include "prep/prep_from.hpp"

#include <map>

#include "core/log.hpp"
#include "core/text.hpp"
#include "prep/destination.hpp"
#include "prep/foreign_splits.hpp"
#include "prep/prep_options.hpp"
#include "prep/token_file_writer.hpp"

namespace weft {
namespace {

constexpr int64_t kChunkBytes = 1 << 20;

// Collective.
void check_same_on_all_ranks(const World& world, const std::vector<ForeignSplit>& splits, const std::string& from) {
  std::string mine;
  for (const ForeignSplit& split : splits) {
    for (const auto& side : split.sides) mine += fmt::format("{} {}\n", split.name, side->info().digest);
  }
  world.require_same(mine, [&](const std::string&) {
    return fmt::format("{} is not what rank 0 sees. Run weft prep on one host.", from);
  });
}

// Collective. The contents of those that the destination lacks, by name.
std::map<std::string, std::string> dictionaries_to_write(const World& world, const std::vector<ForeignSplit>& splits,
                                                         const Path& destdir) {
  std::map<std::string, std::string> dictionaries;
  for (const ForeignSplit& split : splits) {
    const Languages languages = split.languages.value_or(Languages());
    for (size_t side = 0; side < split.sides.size(); ++side) {
      const auto text = split.tokenizers[side].files.find(kDictionaryRole);
      if (text == split.tokenizers[side].files.end()) continue;
      const std::string name = dictionary_name(side == 0 ? languages.source : languages.target);
      bool present = false;
      world.on_root([&] { present = holds_dictionary(destdir / name, text->second); });
      if (!world.all().any(present)) dictionaries[name] = text->second;
    }
  }
  return dictionaries;
}

// Collective.
void copy_stream(const ChunkPool& pool, const Corpus& corpus, token_file::Writer& file, size_t stream,
                 const std::string& label) {
  const CorpusInfo& info = corpus.info();
  const int64_t width = token_file::id_bytes(info.vocabulary);
  constexpr int64_t end_bytes = sizeof(int64_t);
  const ChunkList arrays({info.tokens * width, info.documents * end_bytes}, kChunkBytes);
  pool.run(arrays, "converting " + label, [&](int /*worker*/, int64_t chunk) {
    const size_t array = arrays.file_of(chunk);
    const int64_t offset = (chunk - arrays.chunks_of(array).begin) * kChunkBytes;
    if (array == 0) {
      std::vector<int32_t> ids(std::min(kChunkBytes / width, info.tokens - offset / width));
      std::vector<std::byte> stored;
      corpus.read_tokens(offset / width, ids);
      token_file::narrow(info.vocabulary, ids, stored);
      file.write_ids(stream, offset / width, stored);
    } else {
      std::vector<int64_t> ends(std::min(kChunkBytes / end_bytes, info.documents - offset / end_bytes));
      corpus.read_offsets(1 + offset / end_bytes, ends);
      file.write_ends(stream, offset / end_bytes, ends);
    }
  });
}

}  // namespace

std::vector<std::string> convert_token_files(const ChunkPool& pool, const PrepOptions& options) {
  const World& world = pool.world();
  std::vector<ForeignSplit> splits;
  world.together([&] { splits = open_foreign_splits(options); });
  check_same_on_all_ranks(world, splits, options.from);
  const std::map<std::string, std::string> dictionaries = dictionaries_to_write(world, splits, options.destdir);
  std::vector<std::string> outputs;
  outputs.reserve(splits.size() + dictionaries.size());
  for (const ForeignSplit& split : splits) outputs.push_back(split.name + ".h5");
  for (const auto& dictionary : dictionaries) outputs.push_back(dictionary.first);

  const Destination destination(world, options.destdir, outputs);
  for (const auto& [name, text] : dictionaries) destination.write(name, text);
  for (const ForeignSplit& split : splits) {
    std::vector<CorpusInfo> streams;
    for (size_t side = 0; side < split.sides.size(); ++side) {
      streams.emplace_back(split.sides[side]->info()).tokenizer = split.tokenizers[side];
    }
    const Path path = destination.temporary(split.name + ".h5");
    token_file::Writer file(pool, path, streams, split.languages ? &*split.languages : nullptr);
    for (size_t side = 0; side < streams.size(); ++side) {
      copy_stream(pool, *split.sides[side], file, side, split.name);
      log::info("{}: {} tokens in {}", split.name, format_count(streams[side].tokens),
                count_of(streams[side].documents, "document"));
    }
    file.finish(split.name);
  }
  destination.commit();
  return outputs;
}

}  // namespace weft
