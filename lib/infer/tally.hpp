#pragma once

#include <numbers>
#include <optional>
#include <vector>

#include "batch/batch_feed.hpp"
#include "comm/world.hpp"
#include "kernels/arena.hpp"
#include "kernels/exact_sum.hpp"
#include "model/context_group.hpp"
#include "model/expert_sums.hpp"

namespace weft {

// What one rank wants the job to do after an update.
struct Votes {
  bool stop = false;
  bool save = false;
};

// Sums over all ranks. They are exact, so they do not depend on how the work was divided.
struct Totals {
  double loss = 0;  // in nats
  double nll_loss = 0;
  double z_loss = 0;  // no part of the two above
  double squared_norm = 0;
  int64_t tokens = 0;  // that count in the loss
  int64_t inputs = 0;  // all that the decoder has read
  int64_t sequences = 0;
  int64_t batches = 0;
  int64_t faults = 0;  // terms that fixed point could not hold
  int64_t stop_votes = 0;
  int64_t save_votes = 0;

  bool by_sentence = false;  // --sentence-avg

  // Of a validation with --eval-bleu.
  std::optional<double> bleu;
  std::optional<double> chrf{};
  const char* bleu_tokenizer = "";

  std::vector<int64_t> tokens_by_corpus{};  // of an update with --data-weights

  // Of an update of a model with experts, as in ExpertSums. The balancing loss is no part of the others.
  double balance_loss = 0;
  std::vector<int64_t> expert_load{};

  // What the loss and its gradient are divided by. Both are 0 if no token counts.
  int64_t sample_size() const { return std::max<int64_t>(by_sentence ? sequences : tokens, 1); }

  // As logged.
  double loss_bits() const { return loss / static_cast<double>(sample_size()) / std::numbers::ln2; }
  double z_loss_bits() const { return z_loss / static_cast<double>(sample_size()) / std::numbers::ln2; }
  // As transformers' aux_loss, which has no unit. An even load gives the number of active experts.
  double mean_balance_loss() const { return balance_loss / static_cast<double>(std::max<int64_t>(tokens, 1)); }
  double nll_loss_bits() const {
    return nll_loss / static_cast<double>(std::max<int64_t>(tokens, 1)) / std::numbers::ln2;
  }
};

// One rank's part of the Totals, kept on the device until they are wanted.
class Tally {
 public:
  Tally(Device& device, Arena& arena, bool by_sentence = false);

  void clear();

  // Each member of the group counts its part of the inputs, and the first all the rest.
  void count(const MicroBatch& batch, ContextGroup group = {});
  int64_t local_tokens() const { return counts_.inputs; }

  // What the ops add to.
  Tensor loss_sums() const { return sums_.matrix(0, 3, ExactSum::kLimbs); }
  Tensor squared_norm() const { return sums_.matrix(int64_t{3} * ExactSum::kLimbs, 1, ExactSum::kLimbs); }
  Tensor faults() const { return sums_.matrix(int64_t{4} * ExactSum::kLimbs, 1, 1); }
  ExpertSums* expert_sums() { return &experts_; }  // on the host. If any rank adds to it, all must.

  // Collective. Waits for the device. If any rank's feed has failed, all ranks throw its error.
  Totals reduce(const World& world, const BatchFeed& feed, Votes votes = {}) const;

  // Collective for `ranks`, after reduce(). The tokens and the squared norm of those ranks alone.
  Totals within(const Communicator& ranks) const;

 private:
  Device& device_;
  bool by_sentence_;
  Tensor sums_;
  Tensor on_host_;
  Totals counts_;
  ExpertSums experts_;
};

}  // namespace weft
