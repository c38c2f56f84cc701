#pragma once

#include <functional>
#include <numbers>
#include <optional>
#include <vector>

#include "batch/batch_feed.hpp"
#include "comm/world.hpp"
#include "kernels/arena.hpp"
#include "kernels/exact_sum.hpp"

namespace weft {

// What one rank wants the job to do after an update.
struct Votes {
  bool stop = false;
  bool save = false;
  std::function<bool()> state_changed{};  // asked once the device has been waited for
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
  int64_t changed_states = 0;  // ranks whose guard has found a change

  bool by_sentence = false;  // --sentence-avg

  // Of a validation with --eval-bleu.
  std::optional<double> bleu;
  std::optional<double> chrf{};
  const char* bleu_tokenizer = "";

  std::vector<int64_t> tokens_by_corpus{};  // of an update with --data-weights

  // What the loss and its gradient are divided by. Both are 0 if no token counts.
  int64_t sample_size() const { return std::max<int64_t>(by_sentence ? sequences : tokens, 1); }

  // As logged.
  double loss_bits() const { return loss / static_cast<double>(sample_size()) / std::numbers::ln2; }
  double z_loss_bits() const { return z_loss / static_cast<double>(sample_size()) / std::numbers::ln2; }
  double nll_loss_bits() const {
    return nll_loss / static_cast<double>(std::max<int64_t>(tokens, 1)) / std::numbers::ln2;
  }
};

// One rank's part of the Totals, kept on the device until they are wanted.
class Tally {
 public:
  Tally(Device& device, Arena& arena, bool by_sentence = false);

  void clear();
  void count(const MicroBatch& batch);
  int64_t local_tokens() const { return counts_.inputs; }

  // What the ops add to.
  Tensor loss_sums() const { return sums_.matrix(0, 3, ExactSum::kLimbs); }
  Tensor squared_norm() const { return sums_.matrix(int64_t{3} * ExactSum::kLimbs, 1, ExactSum::kLimbs); }
  Tensor faults() const { return sums_.matrix(int64_t{4} * ExactSum::kLimbs, 1, 1); }

  // Collective. Waits for the device. If any rank's feed has failed, all ranks throw its error.
  Totals reduce(const World& world, const BatchFeed& feed, const Votes& votes = {}) const;

  // Collective for `ranks`, after reduce(). The tokens and the squared norm of those ranks alone.
  Totals within(const Communicator& ranks) const;

  // What is on this rank's device, for comparison with another run of the same work. Waits for the device.
  struct OwnSums {
    uint64_t losses;  // these two are hashes
    uint64_t squares;
    int64_t faults;
  };
  OwnSums own_sums() const;

 private:
  Device& device_;
  bool by_sentence_;
  Tensor sums_;
  Tensor on_host_;
  Totals counts_;
};

}  // namespace weft
