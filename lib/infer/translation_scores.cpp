#include "infer/translation_scores.hpp"

#include "infer/translator.hpp"

namespace weft {
namespace {

// Where references are decoded, an unknown word is one character on each side, which matches nothing. Unicode keeps
// these two for a program's own use.
constexpr const char* kUnknownSaid = "\uFDD0";
constexpr const char* kUnknownWanted = "\uFDD1";

const char* kind_of_references(const ScoreBasis& basis) {
  return basis.raw != nullptr ? "raw" : "decoded";
}

}  // namespace

// If the tokenizer was attached after `weft prep`, the text that prep saw was that tokenizer's pieces.
ScoreBasis::ScoreBasis(const ParallelCorpus& split, const TokenizerSpec& model, const std::string& tokenizer_name)
    : wanted(tokenizer_name.empty() ? bleu_tokenizer_for(split.languages.target) : tokenizer_name),
      tokenizer(find_bleu_tokenizer(wanted)),
      ids(split.target.get()),
      raw(split.references && ids->info().tokenizer->kind == model.kind ? split.references.get() : nullptr) {}

std::string ScoreBasis::label() const {
  return fmt::format("tok:{}|refs:{}", tokenizer.name, kind_of_references(*this));
}

std::string ScoreBasis::in_words() const {
  const std::string words = wanted == tokenizer.name
                                ? "BLEU's tokenizer is " + wanted
                                : fmt::format("BLEU is by characters (char), since Weft lacks sacreBLEU's {}", wanted);
  if (raw != nullptr) return words + ", and the references are the raw text";
  return words + ", and the references are decoded from their ids, so scores may differ from those on the raw text";
}

std::string TranslationScores::reference(int64_t line) const {
  if (basis_.raw == nullptr) return writer_.text(read_sentence(*basis_.ids, line).words(), kUnknownWanted);
  const Sentence bytes = read_sentence(*basis_.raw, line);
  return writer_.text_of_raw(std::string(bytes.words().begin(), bytes.words().end()));
}

void TranslationScores::add(std::span<const int32_t> hypothesis, const std::string& reference) {
  const std::string said = basis_.raw != nullptr ? writer_.text(hypothesis) : writer_.text(hypothesis, kUnknownSaid);
  bleu_.add(basis_.tokenizer.words(said), basis_.tokenizer.words(reference));
  chrf_.add(said, reference);
}

void TranslationScores::sum_over(const Communicator& ranks) {
  bleu_.sum_over(ranks);
  chrf_.sum_over(ranks);
}

std::string TranslationScores::bleu_line() const {
  return fmt::format("{} [{}]", bleu_.line(Bleu::Style::sacrebleu), basis_.label());
}

std::string TranslationScores::chrf_line() const {
  return fmt::format("chrF2 = {:.2f} [refs:{}]", chrf(), kind_of_references(basis_));
}

std::string TranslationScores::shown(const std::string& reference) {
  return replaced(replaced(reference, kUnknownWanted, "<<unk>>"), "\t", " ");
}

}  // namespace weft
