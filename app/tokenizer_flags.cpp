#include "app/tokenizer_flags.hpp"

namespace weft {

void declare_tokenizer(Flags& flags, TokenizerOptions& options) {
  flags.section("Tokenizer", Flags::Scope::job);
  flags.add_one_of("bpe", options.bpe, {"none", "bytes", "gpt2"},
                   "How text becomes ids; none splits words on white space. By default the one stored, or none.");
  flags.section("Tokenizer", Flags::Scope::host);
  flags.add("gpt2-encoder-json", options.gpt2_encoder_json, "GPT-2's encoder.json.");
  flags.add("gpt2-vocab-bpe", options.gpt2_vocab_bpe, "GPT-2's vocab.bpe.");
}

}  // namespace weft
