#pragma once

#include <array>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "infer/bleu_tokenizers.hpp"

namespace weft {

// As in fairseq: an unknown word stays one word, and matches nothing.
inline constexpr const char* kUnknownInHypothesis = "UNKNOWNTOKENINHYP";
inline constexpr const char* kUnknownInReference = "UNKNOWNTOKENINREF";

// What corpus BLEU is made of. The counts are integers, so the order of sentences does not matter.
class Bleu {
 public:
  void add(const std::vector<std::string>& hypothesis, const std::vector<std::string>& reference);

  // Collective.
  void sum_over(const Communicator& ranks) { ranks.all_reduce(std::span<int64_t>(counts_), Communicator::Op::sum); }

  // From 0 to 100. sacreBLEU smooths an order that has no match, where fairseq's own scorer gives 0.
  enum class Style { fairseq, sacrebleu };
  double score(Style style) const;

  // As each of them prints it.
  std::string line(Style style) const;

 private:
  static constexpr int kOrders = 4;

  std::array<double, kOrders> precisions(Style style) const;
  double brevity_penalty() const;
  int64_t matches(int order) const { return counts_.at(order); }
  int64_t total(int order) const { return counts_.at(kOrders + order); }
  int64_t reference_length() const { return counts_.back(); }

  std::array<int64_t, 2 * kOrders + 1> counts_{};
};

}  // namespace weft
