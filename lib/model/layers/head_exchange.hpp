#pragma once

#include <numeric>
#include <vector>

#include "model/layers/branch.hpp"

namespace weft {

// The heads of a layer that each of `parts` ranks attends with: a run of the query heads, and the key heads that those
// read. Where a key head's queries are divided, it is copied, so that all ranks have groups of one size.
struct HeadShare {
  HeadShare(const AttentionSpec& spec, int64_t parts)
      : heads(spec.heads / parts),
        kv_heads(heads / std::gcd(heads, spec.heads / spec.kv_heads)),
        copies(kv_heads * parts / spec.kv_heads) {}

  int64_t heads;
  int64_t kv_heads;
  int64_t copies;  // of each key head, on all ranks together
};

// Attention under context parallelism, in the way of DeepSpeed-Ulysses. A rank has all heads of some tokens, trades
// them for some heads of all tokens, attends, and trades back.
//
// Nothing is kept by heads but the statistics: the backward pass sends the inputs again. So a rank keeps just what it
// would for a micro-batch of its own part's size, even where key heads are copied.
class HeadExchange {
 public:
  HeadExchange(Builder& builder, const AttentionSpec& spec);

  // The columns of the wide scratch that it writes.
  int64_t width() const { return parts_ * (query_width_ + 2 * key_width_); }

  // Collective, and otherwise as the ops. The tensors have this rank's tokens, and the sequences are the whole
  // micro-batch's. The backward pass overwrites dy and y, which begin contiguous buffers.
  void attention(const Pass& pass, Tensor y, Tensor stats, const AttentionInputs& inputs, const Scratch& scratch) const;
  void attention_backward(const Pass& pass, const AttentionGradients& gradients, Tensor dy, Tensor y, Tensor stats,
                          const AttentionInputs& inputs, const Scratch& scratch) const;

 private:
  // A matrix at both ends of an exchange.
  struct Route {
    Tensor by_heads;              // all tokens, with this rank's heads
    std::vector<Tensor> rows;     // of that, each place's tokens
    std::vector<Tensor> columns;  // this rank's tokens, with each place's heads
  };

  Route route(Tensor for_rows, Tensor for_columns, const Sequences& sequences, int64_t width) const;
  Route key_route(Tensor for_rows, Tensor for_columns, const Sequences& sequences) const;
  int64_t send_queries(Ops& ops, const Route& route, ConstTensor x) const;
  int64_t send_keys(Ops& ops, const Route& route, const AttentionInputs& inputs) const;
  AttentionInputs inputs_by_heads(const Pass& pass, AttentionInputs inputs, const Scratch& scratch) const;
  void join_queries(Ops& ops, Tensor y, const Route& route) const;
  void join_keys(Ops& ops, Tensor y, const Route& route, int64_t first_column, Tensor sums) const;
  TokenExchange& exchange() const { return *exchanges_.context; }

  const TokenExchanges& exchanges_;
  int64_t parts_;
  HeadShare share_;
  int64_t head_dim_;
  int64_t query_width_;  // these two are of a rank's heads
  int64_t key_width_;
};

}  // namespace weft
