#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenize/string_table.hpp"
#include "tokenize/tokenizer.hpp"

namespace weft {

struct WordCounts {
  StringTable words;
  std::vector<int64_t> counts;

  void add(std::string_view word, int64_t count) {
    const auto number = static_cast<size_t>(words.insert(word));
    if (number == counts.size()) counts.push_back(0);
    counts[number] += count;
  }
};

// Which words get an id. The meanings are those of fairseq's --thresholdsrc, --nwordssrc and --padding-factor.
struct DictionaryLimits {
  int64_t threshold = 0;
  int64_t words = -1;
  int64_t padding_factor = 8;
};

// fairseq's dictionary: four special symbols, then one for each line of dict.txt.
class Dictionary {
 public:
  static constexpr int32_t kBos = 0;
  static constexpr int32_t kPad = 1;
  static constexpr int32_t kEos = 2;
  static constexpr int32_t kUnknown = 3;

  static Dictionary build(const WordCounts& counted, const DictionaryLimits& limits);

  // Errors call the text by `name`.
  static Dictionary parse(std::string_view text, const std::string& name);

  // The contents of dict.txt.
  const std::string& text() const { return text_; }

  Vocabulary vocabulary() const { return {.size = std::ssize(symbol_of_id_), .eos_id = kEos, .pad_id = kPad}; }

  int32_t id_of(std::string_view symbol) const {
    const int32_t number = symbols_.find(symbol);
    return number == StringTable::kAbsent ? kUnknown : id_of_symbol_[number];
  }

  // A model may have more ids than its dictionary. As in fairseq, those are <unk>.
  std::string_view symbol_of(int32_t id) const {
    return symbols_[symbol_of_id_.at(id < std::ssize(symbol_of_id_) ? id : kUnknown)];
  }

  // The symbols between spaces, without <s> and </s>.
  std::string line_of(std::span<const int32_t> ids) const;

 private:
  Dictionary();
  bool contains(std::string_view symbol) const { return symbols_.find(symbol) != StringTable::kAbsent; }
  void append(std::string_view symbol, int64_t count);

  // A symbol that was overwritten has two ids, and text gets the later one.
  StringTable symbols_;
  std::vector<int32_t> id_of_symbol_;
  std::vector<int32_t> symbol_of_id_;
  std::string text_;
};

// Of a spec that has one.
inline Dictionary dictionary_in(const TokenizerSpec& spec) {
  return Dictionary::parse(spec.files.at(kDictionaryRole), "the stored dictionary");
}

}  // namespace weft
