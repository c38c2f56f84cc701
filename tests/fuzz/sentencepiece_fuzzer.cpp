// A SentencePiece model, a text, and perhaps a dictionary.
#include <sentencepiece_trainer.h>

#include "fuzz.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/sentencepiece_export.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr const char* kText = "the cat  sat \xEF\xBC\xA1 on the <a><a>b mat e\xCC\x81 \xE5\xAD\x97</s>\n";

// With a table of a few rules, since the usual one has 240 kB.
std::string learn(const std::string& flags) {
  write("text", "the cat sat on the mat\nthat hat has a bat\n");
  write("rules.tsv", "FF21\t41\n65 301\tE9\n65\t45\n9\t20\n");
  const auto status = sentencepiece::SentencePieceTrainer::Train(
      "--input=text --model_prefix=learnt --hard_vocab_limit=false --num_threads=1 --minloglevel=2 "
      "--normalization_rule_tsv=rules.tsv " +
      flags);
  require(status.ok(), "the library learns a model");
  return read_file("learnt.model");
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/tokenize/sentencepiece_export.cpp"};
}

std::vector<Parts> seeds() {
  std::vector<Parts> all{{source_file("tests/interop/pairs/marian/source.spm"), kText, ""}};
  for (const char* flags :
       {"--model_type=bpe --vocab_size=24", "--model_type=unigram --vocab_size=24",
        "--model_type=bpe --vocab_size=280 --byte_fallback=true",
        "--model_type=unigram --vocab_size=24 --user_defined_symbols=<a>,<a>b --control_symbols=<c>",
        "--model_type=word --vocab_size=9 --denormalization_rule_tsv=rules.tsv",
        "--model_type=char --vocab_size=14 --add_dummy_prefix=false"}) {
    const std::string model = learn(flags);
    std::string dictionary;
    for (const std::string& piece : sentencepiece_pieces(model, "the seed"))
      dictionary += piece == "<unk>" || piece.ends_with("s>") ? "" : piece + " 1\n";
    all.insert(all.end(), {{model, kText, ""}, {model, kText, dictionary}});
  }
  return all;
}

void consume(const Parts& parts) {
  const std::string& text = parts[1];
  TokenizerSpec spec{"sentencepiece", {{kSentencePieceRole, parts[0]}}};
  if (!parts[2].empty()) spec.files[kDictionaryRole] = parts[2];
  note_outcome(std::to_string(use(*make_tokenizer(spec), text).size()));

  // As the tokenizer.model of a Hugging Face folder.
  attempt([&] { use(*make_tokenizer({spec.kind, {{kSentencePieceRole, parts[0]}, {kEosTokenRole, "</s>"}}}), text); });
  if (!parts[2].empty()) marian_tokenizer_files(spec, spec, 8);
  is_accepted([&] {
    const TokenizerJson json = sentencepiece_as_tokenizer_json(spec);
    use(*make_hf_tokenizer(json.text, json.eos_token, "the export"), text);
  });
}

}  // namespace weft::fuzz
