#pragma once

#include <span>

#include "core/numbers.hpp"

namespace weft {

// fairseq's --sampling, --temperature, --sampling-topk and --sampling-topp.
struct SamplingOptions {
  bool sampling = false;  // otherwise the likeliest token is taken
  double temperature = 1;
  int64_t top_k = -1;
  double top_p = -1;
};

// Chooses a token. `random` is 64 random bits. A logit of minus infinity is never chosen.
int32_t choose_token(std::span<const float> logits, const SamplingOptions& options, uint64_t random);

}  // namespace weft
