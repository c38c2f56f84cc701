#pragma once

#include "model/layers/expert_bank.hpp"
#include "model/layers/expert_rounds.hpp"

namespace weft {

// Runs experts that are dealt to the members of the mesh's expert axis: takes each sorted row to its expert, and brings
// the result back. One serves all the layers of a model. A member with no tokens still serves its experts.
//
// A member takes at most capacity() rows at a time, so no buffer depends on the routing. A load that is nearly even
// needs one round. A layer keeps only the first round's `projected`; in any others the backward pass computes it again.
class ExpertDispatch {
 public:
  // What a layer has, besides its unit.
  struct Layer {
    int64_t number;  // among those with experts
    const ExpertBank& bank;
    Tensor rows;       // this member's sorted x, which become y, or in the backward pass dx
    Tensor projected;  // these two have room for capacity() rows
    Tensor inner;
  };

  // The rest of what the backward pass needs, for each sorted row.
  struct Gradients {
    Tensor dy;
    Tensor row_weights;  // these two are fp32[1, R]
    Tensor d_row_weights;
    bool has_projected = true;  // the forward pass has left it
  };

  // For micro-batches of at most `tokens` on each member.
  static int64_t capacity(const ExpertsSpec& experts, int64_t tokens, int members);

  ExpertDispatch(const Builder& builder, Device& device);

  // These three are collective. The first comes before a layer's forward pass, with the offsets of all its experts.
  void plan(int64_t layer, GroupOffsets offsets);
  void forward(const Pass& pass, const Layer& layer);
  void backward(const Pass& pass, const Layer& layer, const Gradients& gradients);

 private:
  int64_t send(const ExpertRound& round, Tensor arrived, Tensor rows);
  int64_t send_back(const ExpertRound& round, Tensor rows, Tensor arrived);
  void load_order(const ExpertRound& round);
  Tensor into_queue(const ExpertRound& round, Tensor queued, ConstTensor arrived);
  Tensor out_of_queue(const ExpertRound& round, Tensor arrived, ConstTensor queued);
  Tensor reorder(Tensor to, ConstTensor from, Range order);
  ExpertBank::Work work(const Pass& pass, const Layer& layer, const ExpertRound& round, bool is_first) const;
  void backward_round(const Pass& pass, const Layer& layer, const Gradients& gradients, size_t index);
  TokenExchange& exchange() const { return *exchanges_.experts; }

  Device& device_;
  const TokenExchanges& exchanges_;
  std::vector<int64_t> capacities_;               // by layer
  std::vector<std::vector<ExpertRound>> rounds_;  // by layer
  std::array<Tensor, 3> rows_;                    // [capacity, D]
  std::array<Tensor, 2> weights_;                 // fp32[capacity, 1]
  Tensor order_;  // i32: for each queued row where it arrived, and then for each arrived row where it is queued
  Tensor order_on_host_;
};

}  // namespace weft
