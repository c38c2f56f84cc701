#include "prep/vocabularies.hpp"

#include "core/log.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "prep/text_encoder.hpp"
#include "tokenize/learn_bpe.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft {
namespace {

constexpr int64_t kSampleBytes = int64_t{64} << 20;  // of each language, to learn a tokenizer from

// From the training text of these sides.
std::string make_dictionary(const ChunkPool& pool, std::span<const Side> sides) {
  const World& world = pool.world();
  WordCounts counted;
  for (const Side& side : sides) {
    if (side.is_repeat) continue;
    const TextSource& train = side.texts.front();
    WordCounts part =
        side.spec.kind == "none" ? count_words(pool, train) : TextEncoder(pool, side.spec, true).count_symbols(train);
    if (!world.all().any(part.words.size() > 0)) refuse_empty(side.listed.front().origin);
    if (counted.words.size() == 0) std::swap(counted, part);
    for (int32_t word = 0; word < part.words.size(); ++word) counted.add(part.words[word], part.counts[word]);
  }
  std::string text;
  world.on_root([&] { text = Dictionary::build(counted, sides.front().request.limits).text(); });
  return world.all().broadcast(text, 0);
}

}  // namespace

const char* learnt_file(const PrepOptions& options) {
  return options.tokenizer.bpe == "hf" ? kTokenizerJsonRole : kSentencePieceRole;
}

void learn_tokenizer(const World& world, const PrepOptions& options, std::span<Side> sides, int64_t pairs,
                     const Destination& destination) {
  const bool learns_bytes = options.tokenizer.bpe == "hf";
  log::info("learning a {} of {} pieces", learns_bytes ? "byte-level BPE" : "SentencePiece model",
            format_count(options.vocab_size));
  TokenizerSpec spec{.kind = options.tokenizer.bpe};
  const std::string eos = options.tokenizer.eos_token.empty() ? "<|endoftext|>" : options.tokenizer.eos_token;
  if (learns_bytes) spec.files[kEosTokenRole] = eos;
  std::string& model = spec.files[learnt_file(options)];
  world.on_root([&] {
    std::string text;
    for (const Side& side : sides) {
      if (!side.is_repeat) text += sample_text(side.texts.front(), kSampleBytes / pairs);
    }
    if (unicode::strip_left(text).empty()) refuse_empty(sides.front().listed.front().origin);
    const TextRules& rules = sides.front().texts.front().rules();
    model = learns_bytes ? learn_byte_level_bpe(text, rules.lines && !rules.json_key, options.vocab_size, eos)
                         : learn_sentencepiece(text, options.vocab_size);
    const int64_t pieces = make_tokenizer(spec)->vocabulary().size;
    if (pieces < options.vocab_size) log::warn("the text gives only {} pieces", format_count(pieces));
  });
  model = world.all().broadcast(model, 0);
  for (Side& side : sides) side.spec = spec;
  destination.write(learnt_file(options), model);
}

void make_dictionaries(const ChunkPool& pool, bool is_joined, std::span<Side> sides, const Destination& destination) {
  std::string made;
  for (Side& side : sides) {
    if (side.request.makes_dictionary) {
      if (!is_joined) made = make_dictionary(pool, {&side, 1});
      if (is_joined && &side == sides.data()) made = make_dictionary(pool, sides);
      side.spec.files[kDictionaryRole] = made;
    }
    if (!side.dictionary_file.empty()) destination.write(side.dictionary_file, side.spec.files.at(kDictionaryRole));
  }
}

}  // namespace weft
