#include "infer/bleu.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"

namespace weft {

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
