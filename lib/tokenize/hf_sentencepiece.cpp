#include "tokenize/hf_sentencepiece.hpp"

#include <algorithm>

#include "tokenize/hf_listing.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/piece_cache.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/token_finder.hpp"

namespace weft {
namespace {

// SentencePiece puts a space before each text. transformers puts none before a space, or after a special token, so such
// text is encoded and decoded behind this private-use character, which merges with nothing.
constexpr std::string_view kFiller = "\U000F0000";

// Whether the text ends in a character that normalisation neither drops nor turns into a space.
bool ends_in_word(std::string_view text) {
  if (text.empty()) return false;
  const char32_t last = last_character(text).code;
  return last < 0x80 ? last > ' ' && last < 0x7F : last < 0x2000 && unicode::major_category(last) == 'L';
}

bool joins_words(std::string_view piece) {
  for (size_t at = 1; at < piece.size(); ++at) {
    if ((piece[at] == ' ' || piece.substr(at).starts_with("▁")) && ends_in_word(piece.substr(0, at))) return true;
  }
  return false;
}

class HfSentencePiece final : public Tokenizer {
 public:
  HfSentencePiece(const TokenizerSpec& spec, const Path& folder) {
    const std::string name = (folder / kHfSentencePieceFile).string();
    const std::string& model = spec.files.at(kSentencePieceRole);
    base_ = make_sentencepiece(model, name);
    base_->encode(kFiller, filler_);
    symbols_ = sentencepiece_pieces(model, name);
    pieces_ = std::ssize(symbols_);
    // A unigram model's sums are rounded, so its choices depend on the text before a word.
    caches_words_ = !is_unigram_model(model, name) && std::ranges::none_of(symbols_, joins_words);

    const HfSettings settings = hf_settings_of(spec, folder);
    settings.check(true);
    legacy_ = settings.legacy;
    if (spec.files.contains(kTokenizerJsonRole)) {
      const std::string listing = (folder / kTokenizerJsonRole).string();
      for (const auto& token : outline_hf_tokenizer(spec.files.at(kTokenizerJsonRole), listing).added) add(token);
    }
    for (const HfSettings::Token& token : settings.tokens) add(token);
    for (const char* usual : {"<unk>", "<s>", "</s>"}) {
      if (id_of(usual) < pieces_) add({usual});
    }
    const std::string& eos = spec.files.at(kEosTokenRole);
    eos_id_ = id_of(eos);
    if (eos_id_ < std::ssize(symbols_)) return;
    throw InputError("{} has no token '{}' to end a text with. Name one with --eos-token.", name, eos);
  }

  Vocabulary vocabulary() const override { return {.size = std::ssize(symbols_), .eos_id = eos_id_}; }

  void encode(std::string_view text, std::vector<int32_t>& ids) override {
    finder_.scan(text, ids, [&](std::string_view plain) {
      bool gets_space = (legacy_ || plain.data() == text.data()) && !plain.starts_with(' ');
      for (size_t begin = 0, end = 0; begin < plain.size(); begin = end, gets_space = false) {
        end = caches_words_ ? end_of_word(plain, begin) : plain.size();
        const std::string_view word = plain.substr(begin, end - begin);
        if (gets_space) {
          first_words_.append(word, ids, [&](std::vector<int32_t>& fresh) { base_->encode(word, fresh); });
        } else {
          later_words_.append(word, ids, [&](std::vector<int32_t>& fresh) { encode_later(word, fresh); });
        }
      }
    });
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    std::vector<int32_t> run;
    size_t filler_bytes = 0;
    for (const int32_t id : ids) {
      if (id < pieces_ && id != eos_id_) run.push_back(id);
      if ((id < pieces_ && id != eos_id_) || id >= std::ssize(symbols_)) continue;
      text += base_->decode(run).substr(filler_bytes) + (id == eos_id_ ? "\n" : symbols_[id]);
      run = id == eos_id_ || legacy_ ? std::vector<int32_t>{} : filler_;
      filler_bytes = base_->decode(run).size();
    }
    return text + base_->decode(run).substr(filler_bytes);
  }

  std::string symbols(std::span<const int32_t> ids) const override {
    std::string line;
    for (const int32_t id : ids) {
      if (id == eos_id_ || id >= std::ssize(symbols_)) continue;
      const std::string symbol = id < pieces_ ? base_->symbols({&id, 1}) : symbols_[id];
      if (!symbol.empty()) line.append(line.empty() ? "" : " ").append(symbol);
    }
    return line;
  }

 private:
  static size_t end_of_word(std::string_view text, size_t begin) {
    size_t end = text.find(' ', begin + 1);
    while (end < text.size() && !ends_in_word(text.substr(0, end))) end = text.find(' ', end + 1);
    return std::min(end, text.size());
  }

  void encode_later(std::string_view text, std::vector<int32_t>& ids) {
    std::vector<int32_t> behind;
    base_->encode(std::string(kFiller).append(text), behind);
    ids.insert(ids.end(), behind.begin() + std::min(std::ssize(filler_), std::ssize(behind)), behind.end());
  }

  // The next free id, for a text that is no token.
  int32_t id_of(const std::string& text) const {
    return static_cast<int32_t>(std::ranges::find(symbols_, text) - symbols_.begin());
  }

  void add(const HfSettings::Token& token) {
    if (token.text.empty()) return;
    const int32_t id = id_of(token.text);
    if (token.id.value_or(id) != id) {
      throw InputError("{} gives '{}' the id {}, but {} gives it {}. Copy the tokenizer's files again.", token.origin,
                       token.text, token.id.value_or(id), kHfSentencePieceFile, id);
    }
    if (id == std::ssize(symbols_)) symbols_.push_back(token.text);
    finder_.add(token.text, id, token.flags.value_or(TokenFlags{}));
  }

  std::unique_ptr<Tokenizer> base_;
  std::vector<int32_t> filler_;
  std::vector<std::string> symbols_;  // the model's pieces, then the added tokens
  int64_t pieces_ = 0;
  int32_t eos_id_ = 0;
  bool legacy_ = false;
  bool caches_words_ = false;
  TokenFinder finder_;
  PieceCache first_words_;  // which get a space before them
  PieceCache later_words_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_hf_sentencepiece(const TokenizerSpec& spec, const Path& folder) {
  return std::make_unique<HfSentencePiece>(spec, folder);
}

// No piece goes on past the end of a word, and a text that begins with a space gets no other.
bool can_cut_for_hf_sentencepiece(char32_t before, char32_t after) {
  return after == U' ' && can_cut_for_hf(before, after);
}

}  // namespace weft
