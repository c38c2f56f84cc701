#include "infer/bleu.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/unicode.hpp"
#include "infer/sentence_text.hpp"

namespace weft {
namespace {

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}
bool is_stop(char c) {
  return c == '.' || c == ',';
}

// Wherever two bytes make a pair, sets the one at `mark` (0 or 1) between spaces. Pairs do not overlap.
template <class IsPair>
std::string part_pairs(const std::string& text, int mark, const IsPair& is_pair) {
  std::string parted;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i + 1 == text.size() || !is_pair(text[i], text[i + 1])) {
      parted += text[i];
      continue;
    }
    parted += mark == 0 ? std::string{' ', text[i], ' ', text[i + 1]} : std::string{text[i], ' ', text[i + 1], ' '};
    ++i;
  }
  return parted;
}

}  // namespace

std::vector<std::string> plain_words(std::string_view text) {
  std::vector<std::string> words;
  unicode::for_each_word(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

std::vector<std::string> words_13a(std::string text) {
  constexpr std::pair<const char*, const char*> replacements[] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                                                  {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
  for (const auto& [from, to] : replacements) text = replaced(text, from, to);
  constexpr std::string_view symbols = R"(!"#$%&()*+/:;<=>?@[\]^_`{|}~)";
  std::string spaced = " ";
  for (const char c : text)
    spaced += symbols.find(c) != std::string_view::npos ? std::string{' ', c, ' '} : std::string{c};
  spaced = part_pairs(spaced + " ", 1, [](char a, char b) { return !is_digit(a) && is_stop(b); });
  spaced = part_pairs(spaced, 0, [](char a, char b) { return is_stop(a) && !is_digit(b); });
  return plain_words(part_pairs(spaced, 1, [](char a, char b) { return is_digit(a) && b == '-'; }));
}

void Bleu::add(const std::vector<std::string>& hypothesis, const std::vector<std::string>& reference) {
  using Gram = std::span<const std::string>;
  const auto less = [](Gram a, Gram b) { return std::ranges::lexicographical_compare(a, b); };
  for (size_t size = 1; size <= kOrders; ++size) {
    std::map<Gram, int64_t, decltype(less)> unmatched;
    for (size_t i = 0; i + size <= reference.size(); ++i) ++unmatched[Gram(reference).subspan(i, size)];
    for (size_t i = 0; i + size <= hypothesis.size(); ++i) {
      counts_.at(size - 1) += unmatched[Gram(hypothesis).subspan(i, size)]-- > 0 ? 1 : 0;
      ++counts_.at(kOrders + size - 1);
    }
  }
  counts_.back() += std::ssize(reference);
}

std::array<double, Bleu::kOrders> Bleu::precisions(Style style) const {
  std::array<double, kOrders> result{};
  double stand_in = 1;
  for (int order = 0; order < kOrders && total(order) > 0 && matches(0) > 0; ++order) {
    const bool smoothed = style == Style::sacrebleu && matches(order) == 0;
    if (smoothed) stand_in /= 2;
    result.at(order) =
        100 * (smoothed ? stand_in : static_cast<double>(matches(order))) / static_cast<double>(total(order));
  }
  return result;
}

double Bleu::brevity_penalty() const {
  if (total(0) >= reference_length()) return 1;
  return total(0) > 0 ? std::exp(1 - static_cast<double>(reference_length()) / static_cast<double>(total(0))) : 0;
}

double Bleu::score(Style style) const {
  double product = 1;
  for (const double precision : precisions(style)) product *= precision;
  return brevity_penalty() * std::pow(product, 1.0 / kOrders);
}

std::string Bleu::line(Style style) const {
  const std::array<double, kOrders> p = precisions(style);
  const std::string orders = fmt::format("{:.1f}/{:.1f}/{:.1f}/{:.1f}", p[0], p[1], p[2], p[3]);
  const double ratio =
      reference_length() > 0 ? static_cast<double>(total(0)) / static_cast<double>(reference_length()) : 0;
  if (style == Style::fairseq) {
    return fmt::format("BLEU4 = {:.2f}, {} (BP={:.3f}, ratio={:.3f}, syslen={}, reflen={})", score(style), orders,
                       brevity_penalty(), ratio, total(0), reference_length());
  }
  return fmt::format("BLEU = {:.2f} {} (BP = {:.3f} ratio = {:.3f} hyp_len = {} ref_len = {})", score(style), orders,
                     brevity_penalty(), ratio, total(0), reference_length());
}

}  // namespace weft
