#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/layers/embedding.hpp"
#include "model/layers/expert_dispatch.hpp"
#include "model/layers/head.hpp"
#include "model/layers/stack.hpp"

namespace weft {

// A transformer with hand-written backward passes. It holds activations but no weights, and knows nothing of ranks. An
// empty micro-batch computes nothing, but walks the same layers and asks for the same units in the same order as any
// other.
class Model {
 public:
  // Takes its buffers from the arena without touching them, so the arena may be one that only counts.
  Model(ModelSpec spec, const ModelUse& use, Device& device, Arena& arena);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSpec& spec() const { return spec_; }
  const ParameterTable& table() const { return declared_.parameters.trained(); }
  const ParameterTable& frozen_table() const { return declared_.parameters.frozen(); }
  int64_t parameter_count() const { return table().count() + frozen_table().count(); }
  const Workload& workload() const { return declared_.workload; }

  // Of training on sequences of this length. A source is taken to be as long as its target. Only the share of
  // the tokens that counts in the loss reaches the head.
  double flops_per_token(int64_t length, double scored_share = 1) const;
  double forward_flops_per_token(int64_t length, double scored_share = 1) const;

  // The elements that a rank sends to the others of its context group, for each token that it holds.
  int64_t exchanged_in_forward() const { return declared_.forward.exchanged; }
  int64_t exchanged_in_backward() const { return declared_.backward.exchanged; }

  // The elements of the blocks' frozen units that a forward and a backward pass ask for.
  int64_t frozen_elements_visited(bool only_in_parts = false) const;

  // A model whose tuning is partial needs this before its first pass. The other sources give the units of table().
  void take_frozen_weights_from(WeightSource& source) { frozen_ = &source; }

  // So does one that shares its work along an axis of the mesh.
  void exchange_tokens_through(const TokenExchanges& exchanges) { declared_.exchanges = exchanges; }
  ContextGroup context_group() const { return {declared_.exchanges.context}; }

  const TokenExchanges& exchanges() const { return declared_.exchanges; }

  // Once, before the first pass.
  void prepare();

  // Runs the embeddings and the blocks. In decoding, `cached` tokens of the sequence have been through already.
  // The members of a context group are all given the same micro-batch.
  void forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached = 0);

  // One of these three follows. The first two add the micro-batch's loss to the criterion's sums.
  void backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients);
  void score(const Criterion& criterion, WeightSource& weights);
  ConstTensor last_logits(WeightSource& weights);

  // A beam search encodes a batch that has only sources, and then takes steps. `top` has a row for each hypothesis.
  void encode(const MicroBatch& batch, WeightSource& weights);
  void decode(TopTokens top, const BeamStep& step, float temperature, WeightSource& weights);

  // Tells the model that the device has been synchronised.
  void recycle_batches() { stage_.recycle(); }

 private:
  struct Encoder {
    Encoder(const Builder& fresh, Slot shared_table);

    Embedding embedding;
    bool is_trained = false;  // any part of it
    Norm norm;
    std::optional<Stack> stack;
    Tensor normed;
    std::array<Tensor, 2> gradients;  // as in Context
  };

  void run_encoder(UnitWalk& walk, const UnitWeights& root);
  void run_decoder(UnitWalk& walk, const UnitWeights& root);
  void encoder_backward(UnitWalk& walk, const Pass& root) const;
  UnitSource units_from(WeightSource& weights) const { return {declared_.parameters, weights, frozen_}; }
  Pass pass_through(int unit, WeightSource& weights) const;
  Context context() const;
  ConstTensor hidden() const { return decoder_->output().first_rows(batch_.target.tokens); }

  ModelSpec spec_;
  Device& device_;
  Declarations declared_;
  BatchStage stage_;
  Embedding embedding_;
  Head head_;
  std::optional<Encoder> encoder_;
  std::optional<Stack> decoder_;
  std::unique_ptr<ExpertUsage> expert_usage_;        // null in a dense model
  std::unique_ptr<ExpertDispatch> expert_dispatch_;  // null unless the experts are dealt
  std::vector<int> forward_route_;
  std::vector<int> backward_route_;
  size_t encoder_units_ = 0;  // with which the forward route begins
  Tensor gradient_;           // of the decoder's residual stream
  Scratch scratch_;
  StagedBatch batch_;
  WeightSource* frozen_ = nullptr;
};

// Those that a checkpoint holds, and those that it leaves to its base. Neither allocates anything.
std::vector<Parameter> parameters_of(const ModelSpec& spec);
std::vector<Parameter> frozen_parameters_of(const ModelSpec& spec);

}  // namespace weft
