#include "kernels/attention_sizes.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/byte_units.hpp"

namespace weft {
namespace {

using byte_units::kGiB, byte_units::kMiB;
constexpr int64_t kTile = 128;  // cuDNN rounds lengths up to this

}  // namespace

AttentionCuts::AttentionCuts(const Workload& workload, const GpuKind& gpu)
    : workload_(workload),
      stores_scores_(gpu.capability / 10 != 10 || workload.head_dim > 128),
      most_heads_(workload.heads),
      most_bytes_(std::min(gpu.memory_bytes / 32, kGiB)) {
  AttentionPiece full = piece(true, workload.length);
  if (full.heads < group()) {
    // Cutting a group costs a pass over its gradients, and leaves too few blocks to fill a GPU. Within 4 GiB a call
    // has fewer than 2^31 scores, and no small trial could show that the library is sound with more.
    most_heads_ = group();
    most_bytes_ = std::min(gpu.memory_bytes / 16, 4 * kGiB);
    full = piece(true, workload.length);
    most_heads_ = workload.heads;
  }
  if (full.heads == 0) return;
  const int64_t whole = ceil_div(std::max(workload.attention_rows(), workload.length), workload.length);
  const int64_t in_even_parts = ceil_div(whole, ceil_div(whole, full.sequences));
  most_bytes_ = sized(true, in_even_parts, full.length, full.heads).bytes();
}

// For each query and head, the library's backward pass is allowed 16-bit scores, fp32 sums for three gradients, and a
// few numbers.
AttentionPiece AttentionCuts::sized(bool backward, int64_t sequences, int64_t length, int64_t heads) const {
  const int64_t scores = stores_scores_ ? 2 * length : 0;
  const int64_t per_query = backward ? scores + 12 * round_up(workload_.head_dim, 64) + 64 : 16;
  const int64_t parts = heads < group() ? group() / heads : 0;
  return {.sequences = sequences,
          .length = length,
          .heads = heads,
          .index_bytes = kAttentionIndexRows * attention_index_columns(sequences) * size_of(DType::i64),
          .statistics_bytes = sequences * workload_.heads * length * size_of(DType::f32),
          .partial_bytes = length * 2 * parts * workload_.head_dim * size_of(workload_.dtype),
          .library_bytes = sequences * heads * length * per_query + kMiB};
}

AttentionPiece AttentionCuts::piece(bool backward, int64_t longest) const {
  const auto power_of_two = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(longest)));
  const int64_t length = round_up(std::min(power_of_two, workload_.length), kTile);
  // Sequences that need this length fill at least half of it.
  const int64_t wanted = ceil_div(2 * workload_.attention_rows(), std::min(length, workload_.length));
  const int64_t most = std::max<int64_t>(std::min(wanted, workload_.sequences), 1);
  if (!backward) return sized(false, most, length, workload_.heads);

  const auto fits = [&](int64_t sequences, int64_t heads) {
    return length < kMiB && sized(true, sequences, length, heads).bytes() <= most_bytes_;
  };
  for (int64_t heads = most_heads_; heads > 0; --heads) {
    const bool is_even = heads < group() ? group() % heads == 0 : heads % group() == 0 && workload_.heads % heads == 0;
    if (!is_even || !fits(1, heads)) continue;
    int64_t sequences = 1;
    while (heads == workload_.heads && sequences < most && fits(sequences + 1, heads)) ++sequences;
    return sized(true, sequences, length, heads);
  }
  return {};
}

int64_t AttentionCuts::workspace_bytes(bool with_backward) const {
  int64_t bytes = 0;
  for (int64_t length = kTile; length < 2 * round_up(workload_.length, kTile); length *= 2) {
    bytes = std::max({bytes, piece(false, length).bytes(), piece(with_backward, length).bytes()});
  }
  return bytes;
}

std::vector<AttentionCuts> AttentionCuts::trials() const {
  constexpr int64_t kTrialLength = 256;
  AttentionCuts trial = *this;
  Workload& small = trial.workload_;
  small.sequences = 4;
  small.length = std::min(workload_.length, kTrialLength);
  small.tokens = 2 * small.length;
  small.context_parts = 1;
  small.kv_heads = std::min<int64_t>(workload_.kv_heads, 2);
  small.heads = small.kv_heads * group();
  small.width = small.heads * small.head_dim;
  trial.most_bytes_ = std::numeric_limits<int64_t>::max();

  const int64_t heads = piece(true, workload_.length).heads;
  trial.most_heads_ = small.heads;  // as short sequences are taken, several in a call
  std::vector trials{trial};
  if (heads < workload_.heads && small.kv_heads > 1) trials.emplace_back(trial).most_heads_ = group();
  if (heads > 0 && heads < group()) trials.emplace_back(trial).most_heads_ = heads;
  return trials;
}

}  // namespace weft
