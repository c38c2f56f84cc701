#pragma once

#include <vector>

#include "model/embedding.hpp"
#include "model/head.hpp"
#include "model/sublayer.hpp"

namespace weft {

// What a model's buffers must be ready for.
struct ModelUse {
  Mode mode = Mode::train;  // a model that trains can evaluate too
  DType dtype = DType::f32;
  BatchLimits limits;
  int64_t batches_in_flight = 1;  // between two waits for the device
  bool recompute = false;         // keep only each block's input, and run it again in the backward pass
};

// A transformer decoder with hand-written backward passes. It holds activations but no weights, and knows nothing of
// ranks. An empty micro-batch computes nothing, but asks for the same units in the same order as any other.
class Model {
 public:
  // Takes its buffers from the arena without touching them, so the arena may be one that only counts.
  Model(ModelConfig config, const ModelUse& use, Device& device, Arena& arena);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return config_; }
  const ParameterLayout& layout() const { return layout_; }
  Workload workload() const;

  // Once, before the first pass.
  void prepare();

  // Runs the embeddings and the blocks. In decoding, `cached` tokens of the sequence have been through already.
  void forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached = 0);

  // One of these three follows. The first two add the micro-batch's loss to the criterion's sums.
  void backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients);
  void score(const Criterion& criterion, WeightSource& weights);
  ConstTensor last_logits(WeightSource& weights);

  // Tells the model that the device has been synchronised.
  void recycle_batches() { stage_.recycle(); }

 private:
  // A sublayer and its buffers. Where nothing is kept for the backward pass, all blocks have the same ones.
  struct Step {
    Sublayer sublayer;
    Sublayer::Saved saved;
    Tensor input;
    Tensor output;
  };
  struct Block {
    int unit;
    std::vector<Step> steps;
  };

  static ParameterLayout layout_with_root();
  void add_block(const TokenBuffers& buffers);
  ConstTensor enter(const Block& block, int next_unit, WeightSource& weights) const;
  void run_forward(const Block& block, const Pass& pass) const;
  ConstTensor hidden() const { return blocks_.back().steps.back().output.first_rows(batch_.tokens); }

  ModelConfig config_;
  ModelUse use_;
  Device& device_;
  ParameterLayout layout_;
  BatchStage stage_;
  Embedding embedding_;
  Head head_;
  std::vector<Block> blocks_;
  Tensor gradient_;  // of the residual stream
  Sublayer::Scratch scratch_;
  DeviceBatch batch_;
};

}  // namespace weft
