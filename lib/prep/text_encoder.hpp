#pragma once

#include <optional>

#include "chat/chat_encoder.hpp"
#include "prep/chunk_pool.hpp"
#include "prep/text_source.hpp"
#include "prep/token_file_writer.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {

// How text must be read for a tokenizer of this kind.
TextRules text_rules(const std::string& kind, bool lines);

// Turns texts into streams of a token file. A chunk's place in the file is known only when all before it are encoded,
// so each rank first writes to a nameless file of its own, the spool, and then copies from there. All is collective.
class TextEncoder {
 public:
  struct Result {
    token_file::Summary summary;
    int64_t unknown = 0;  // tokens that are a dictionary's <unk>
    int64_t empty_lines = 0;
    int64_t cut_runs = 0;  // places where text had to be cut against the tokenizer's rule

    // Only of conversations.
    int64_t conversations = 0;
    int64_t scored = 0;
    int64_t longest = 0;  // sample
    ChatOmissions omissions{};
  };

  // fairseq's recipes strip each line before they encode it, and so does `strips_lines`. The language is for a
  // tokenizer whose frame has a token for it.
  TextEncoder(const ChunkPool& pool, TokenizerSpec spec, bool strips_lines, const std::string& language = "",
              const char* language_flag = "");
  ~TextEncoder();

  // For a source of conversations, which makes the stream one with /scored.
  void use_chat(const ChatOptions& options) { chat_ = options; }

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // How often the text has each of the tokenizer's symbols, those that it never has included. Only rank 0 gets them.
  WordCounts count_symbols(const TextSource& source);

  // The name of the spool is `path` and the rank. It must not have been used before.
  Result spool(const TextSource& source, const Path& path, const std::string& label);

  // Copies what was spooled to its place in one stream of the file.
  void write(const TextSource& source, token_file::Writer& file, size_t stream, const std::string& label);

 private:
  struct Worker;
  struct Encoded;

  Tokenizer& tokenizer_of(Worker& worker) const;
  Result encode(Worker& worker, const TextSource& source, const Chunk& chunk) const;
  Result encode_conversations(Worker& worker, const TextSource& source, int64_t index, const Chunk& chunk) const;

  // Calls `use` for each chunk of this rank's share, while the worker holds its ids.
  void encode_all(const TextSource& source, const std::string& label,
                  const std::function<void(int worker, int64_t index, const Result& result)>& use);

  const ChunkPool& pool_;
  TokenizerSpec spec_;
  bool strips_lines_;
  Vocabulary vocabulary_;
  SentenceFrame frame_;
  ChatOptions chat_;
  std::vector<Worker> workers_;

  std::optional<File> spool_;
  std::vector<Encoded> spooled_;  // this rank's chunks
};

}  // namespace weft
