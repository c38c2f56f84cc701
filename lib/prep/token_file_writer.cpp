#include "prep/token_file_writer.hpp"

#include "corpus/token_file_reader.hpp"
#include "prep/destination.hpp"

namespace weft::token_file {
namespace {

constexpr int64_t kOffsetBytes = sizeof(int64_t);
constexpr int64_t kChunkBytes = 1 << 20;

// What the reader calls bad input is here a failure of the file system.
void check_reading(const Path& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const PathError&) {
    throw;
  } catch (const InputError&) {
    fail_to_read_back(path);
  }
}

}  // namespace

Writer::Writer(const ChunkPool& pool, Path path, std::vector<CorpusInfo> streams, const Languages* languages)
    : pool_(pool), path_(std::move(path)), streams_(std::move(streams)), is_parallel_(languages != nullptr) {
  const World& world = pool_.world();
  std::vector<Placement> placements(streams_.size());
  world.on_root([&] {
    placements = lay_out(path_, streams_, languages);
    // An NFS client sends the whole of a page that it has cached, over the bytes that other hosts have put there.
    const File laid_out(path_, File::Mode::write);
    laid_out.sync();
    laid_out.drop_cache();
  });
  world.all().broadcast(std::as_writable_bytes(std::span(placements)), 0);
  world.together([&] {
    const File& file = file_.emplace(path_, File::Mode::write);
    for (size_t stream = 0; stream < streams_.size(); ++stream) {
      tokens_.emplace_back(file, placements[stream].tokens, streams_[stream].digest);
      offsets_.emplace_back(file, placements[stream].offsets, streams_[stream].digest);
      scored_.emplace_back(file, placements[stream].scored, streams_[stream].digest);
      if (world.is_root()) offsets_.back().write(0, std::array<std::byte, kOffsetBytes>{});
    }
  });
}

void Writer::write_ids(size_t stream, int64_t first_token, std::span<const std::byte> stored) {
  tokens_[stream].write(first_token * id_bytes(streams_[stream].vocabulary), stored);
}

void Writer::write_ends(size_t stream, int64_t first_document, std::span<const int64_t> ends) {
  offsets_[stream].write((first_document + 1) * kOffsetBytes, std::as_bytes(ends));
}

void Writer::write_scored(size_t stream, int64_t first_token, std::span<const uint8_t> scored) {
  scored_[stream].write(first_token, std::as_bytes(scored));
}

void Writer::finish(const std::string& label) {
  for (BlockWriter& array : tokens_) join_fragments(array);
  for (BlockWriter& array : offsets_) join_fragments(array);
  for (BlockWriter& array : scored_) join_fragments(array);
  const File& file = file_.value();
  pool_.world().together([&] { file.sync(); });
  pool_.world().together([&] { file.drop_cache(); });
  for (size_t stream = 0; stream < streams_.size(); ++stream) read_back(stream, label);
}

// Collective. Rank 0 writes the blocks that several ranks have parts of. Each rank has at most two.
void Writer::join_fragments(BlockWriter& array) const {
  const World& world = pool_.world();
  std::vector<BlockWriter::Fragment> fragments = array.take_fragments();
  const std::vector<size_t> counts = world.all().all_gather(fragments.size());
  if (!world.is_root() && !fragments.empty()) world.all().send(std::as_bytes(std::span(fragments)), 0);
  for (int rank = 1; world.is_root() && rank < world.size(); ++rank) {
    if (counts[rank] == 0) continue;
    fragments.resize(fragments.size() + counts[rank]);
    world.all().receive(std::as_writable_bytes(std::span(fragments).last(counts[rank])), rank);
  }
  world.on_root([&] {
    for (const BlockWriter::Fragment& fragment : fragments) array.add(fragment);
  });
}

// Collective. The reader that training uses checks each block.
void Writer::read_back(size_t stream, const std::string& label) const {
  const CorpusInfo& written = streams_[stream];
  std::unique_ptr<Corpus> corpus;
  pool_.world().together([&] {
    check_reading(path_, [&] { corpus = open(path_, is_parallel_ ? kGroups.at(stream) : ""); });
    const CorpusInfo& found = corpus->info();
    if (found.tokens != written.tokens || found.documents != written.documents || found.digest != written.digest ||
        found.vocabulary != written.vocabulary || *found.tokenizer != *written.tokenizer ||
        found.has_scored != written.has_scored) {
      fail_to_read_back(path_);
    }
  });
  const int64_t width = id_bytes(written.vocabulary);
  std::vector<int64_t> sizes{written.tokens * width, (written.documents + 1) * kOffsetBytes};
  if (written.has_scored) sizes.push_back(written.tokens);
  const ChunkList arrays(sizes, kChunkBytes);
  pool_.run(arrays, "checking " + label, [&](int /*worker*/, int64_t chunk) {
    const size_t array = arrays.file_of(chunk);
    const int64_t offset = (chunk - arrays.chunks_of(array).begin) * kChunkBytes;
    check_reading(path_, [&] {
      if (array == 0) {
        std::vector<int32_t> ids(std::min(kChunkBytes / width, written.tokens - offset / width));
        corpus->read_tokens(offset / width, ids);
      } else if (array == 2) {
        std::vector<uint8_t> scored(std::min(kChunkBytes, written.tokens - offset));
        corpus->read_scored(offset, scored);
      } else {
        const int64_t first = offset / kOffsetBytes;
        std::vector<int64_t> offsets(std::min(kChunkBytes / kOffsetBytes, written.documents + 1 - first));
        corpus->read_offsets(first, offsets);
      }
    });
  });
}

}  // namespace weft::token_file
