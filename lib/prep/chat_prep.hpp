#pragma once

#include "prep/prep.hpp"
#include "prep/text_encoder.hpp"

namespace weft {

// Calls `visit` with each line of a chunk that is not blank, until it returns false. An InputError gets file and line.
void for_each_conversation(const TextSource& source, int64_t index, const Chunk& chunk,
                           const std::function<bool(std::string_view line)>& visit);

// What `weft prep --documents chat` does before and after the encoding.
class ChatPrep {
 public:
  // Collective. Chooses the template for the tokenizer of --model, and finds the token that ends a reply.
  ChatPrep(const World& world, const PrepOptions& options, TokenizerSpec spec);

  static TextRules rules();
  const TokenizerSpec& spec() const { return spec_; }
  const ChatOptions& options() const { return options_; }

  // Collective. Logs a split's counts, and for the first split a sample with its counted tokens marked.
  void report(const std::string& split, const TextSource& source, const TextEncoder::Result& result);

 private:
  const World& world_;
  ChatOptions options_;
  TokenizerSpec spec_;
  std::unique_ptr<ChatEncoder> encoder_;  // on rank 0, until the sample is shown
};

}  // namespace weft
