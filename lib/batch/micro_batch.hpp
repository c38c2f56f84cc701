#pragma once

#include <algorithm>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

// Sequences packed end to end, on the host. A rank with no work left gets an empty one.
struct MicroBatch {
  std::vector<int32_t> inputs;
  std::vector<int32_t> targets;
  std::vector<int32_t> offsets{0};     // sequence s is tokens [offsets[s], offsets[s + 1])
  std::vector<uint32_t> dropout_keys;  // for each token: a function of the seed, the epoch and its place in the corpus

  // For each token, its weight in the loss: 1, or 0 for one that is only context. If empty, all weigh 1.
  std::vector<uint8_t> loss_weights;

  // Only for a language model's corpus: the place there of each sequence's last target.
  std::vector<int64_t> last_places;

  // Only in a mix of corpora: how many of the tokens in the loss are from each.
  std::vector<int64_t> tokens_by_corpus{};

  // Only in translation: the source of each sequence, packed in the same way.
  std::vector<int32_t> source;
  std::vector<int32_t> source_offsets{0};
  std::vector<uint32_t> source_dropout_keys;

  int64_t tokens() const { return std::ssize(inputs); }
  int64_t scored_tokens() const { return tokens() - std::ranges::count(loss_weights, 0); }
  int64_t sequences() const { return std::ssize(offsets) - 1; }
};

// Bounds on every micro-batch of a plan, from which buffers are sized. In translation they hold for either side.
struct BatchLimits {
  int64_t tokens = 0;
  int64_t sequences = 0;
  int64_t length = 0;
  bool has_loss_weights = false;
};

}  // namespace weft
