#include "app/tokenizer_flags.hpp"

namespace weft {

void declare_tokenizer(Flags& flags, TokenizerOptions& options) {
  flags.section("Tokenizer", Flags::Scope::job);
  flags.add_one_of("bpe", options.bpe, {"none", "bytes", "gpt2", "sentencepiece", "hf"},
                   "How text becomes ids; none splits words on white space. By default the one stored, or none.");
  flags.section("Tokenizer", Flags::Scope::host);
  flags.add("gpt2-encoder-json", options.gpt2_encoder_json, "GPT-2's encoder.json.");
  flags.add("gpt2-vocab-bpe", options.gpt2_vocab_bpe, "GPT-2's vocab.bpe.");
  flags.add("sentencepiece-model", options.sentencepiece_model, "The .model file for --bpe sentencepiece.");
  flags.add("tokenizer-json", options.tokenizer_json, "The byte-level BPE tokenizer.json for --bpe hf.");
  flags.add("eos-token", options.eos_token, "Its end-of-text token, if the files beside it name none, or another.");
}

}  // namespace weft
