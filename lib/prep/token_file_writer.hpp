#pragma once

#include <deque>
#include <optional>

#include "prep/block_writer.hpp"
#include "prep/chunk_pool.hpp"

namespace weft::token_file {

// One token file that all ranks write, on any number of hosts.
class Writer {
 public:
  // Collective. Rank 0 lays the file out, as lay_out() tells.
  Writer(const ChunkPool& pool, Path path, std::vector<CorpusInfo> streams, const Languages* languages);

  // Any thread of any rank may call these three. `stored` is what narrow() gives. An end counts the stream's tokens.
  void write_ids(size_t stream, int64_t first_token, std::span<const std::byte> stored);
  void write_ends(size_t stream, int64_t first_document, std::span<const int64_t> ends);
  void write_scored(size_t stream, int64_t first_token, std::span<const uint8_t> scored);

  // Collective. Syncs the file, reads all of it back from the file system, and throws unless it is what was written.
  void finish(const std::string& label);

 private:
  void join_fragments(BlockWriter& array) const;
  void read_back(size_t stream, const std::string& label) const;

  const ChunkPool& pool_;
  Path path_;
  std::vector<CorpusInfo> streams_;
  bool is_parallel_;
  std::optional<File> file_;
  std::deque<BlockWriter> tokens_;  // for each stream
  std::deque<BlockWriter> offsets_;
  std::deque<BlockWriter> scored_;
};

}  // namespace weft::token_file
