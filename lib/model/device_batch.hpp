#pragma once

#include <vector>

#include "kernels/arena.hpp"
#include "model/context_group.hpp"

namespace weft {

enum class Mode {
  train,     // with dropout
  evaluate,  // without
  decode,    // tokens that continue those in the key/value cache
};

// One more token for each hypothesis of a beam search. All have the same length, and those of a sentence are together.
struct BeamStep {
  int64_t length = 0;               // the tokens that each has been given before
  std::vector<int32_t> tokens;      // by hypothesis
  std::vector<int32_t> parents;     // by hypothesis: the one of the step before that it continues
  std::vector<int32_t> sentences;   // those still searched, by their place in the step before, or at first in the batch
  std::vector<int32_t> offsets{0};  // sentence s has the hypotheses [offsets[s], offsets[s + 1])
};

// What happens to a layer's cached rows: new ones are put after those `held`, and then only the `kept` stay.
struct CacheEdit {
  int64_t held = 0;
  ConstTensor kept;  // i32[1, R]; if absent, all stay in their places
};

// One side of a micro-batch as the layers see it. The tensors are i32[1, N].
struct DeviceBatch {
  Mode mode = Mode::evaluate;
  int64_t tokens = 0;
  ConstTensor inputs;
  ConstTensor positions;
  ConstTensor dropout_keys;
  ConstTensor input_order;  // for Scatter; only in training
  ConstTensor position_order;

  // The targets of the M tokens that are in the loss. If those are not all, their rows, and for every row its place
  // among them, or else M.
  ConstTensor targets;
  ConstTensor scored_rows;
  ConstTensor scored_places;

  // Which rows attend to which.
  struct Attention {
    Sequences queries;
    Sequences keys;
    CacheEdit cache;  // only in decoding
  };
  Attention self;
  Attention cross;

  // With context parallelism the tokens are this rank's part, but the sequences are those of the whole micro-batch.
  bool is_part = false;
  ConstTensor all_dropout_keys{};
  int64_t targets_before = 0;  // in the parts before this
  bool lacks_source = false;   // its part of the source is empty

  // Whether a backward pass writes every gradient that it is expected to.
  bool reaches_all_weights() const { return tokens > 0 && !lacks_source; }

  Dropout dropout(float rate, uint32_t site) const { return {mode == Mode::train ? rate : 0, site, dropout_keys}; }
};

struct StagedBatch {
  DeviceBatch source;
  DeviceBatch target;
};

// Carries micro-batches to the device, each in one copy from pinned memory. A result is valid until the next call.
class BatchStage {
 public:
  struct Capacity {
    BatchLimits limits;
    int64_t depth = 1;  // how many micro-batches the host may run ahead of the device without waiting for it
    bool has_source = false;
    int64_t beam_rows = 0;         // the most tokens that the hypotheses of a beam search have together
    int64_t rows = limits.tokens;  // the most that this rank holds of a micro-batch
  };
  // The positions of a sequence that is longer than `short_length` are raised by that, as LongRoPE's table wants them.
  BatchStage(Device& device, Arena& arena, const Capacity& capacity, int32_t first_position, int64_t short_length = 0);

  // In decoding, `cached` tokens of the one sequence have been through already. A member of a group gets its part.
  StagedBatch put(const MicroBatch& batch, Mode mode, int64_t cached = 0, ContextGroup group = {});

  // Continues from the sources of the last put(), or from the step before.
  DeviceBatch put(const BeamStep& step);

  // Tells the stage that the device has been synchronised.
  void recycle() { used_ = 0; }

 private:
  class Packer;

  Packer begin();
  DeviceBatch pack_side(Packer& packer, Mode mode, std::span<const int32_t> inputs, std::span<const int32_t> offsets,
                        std::span<const uint32_t> dropout_keys, int64_t cached, ContextGroup group);
  static void pack_targets(Packer& packer, DeviceBatch& side, const MicroBatch& batch, Range own);
  void pack_sources(Packer& packer, DeviceBatch& batch, const BeamStep& step);
  void sort_by_value(std::span<int32_t> order, std::span<const int32_t> values);

  Device& device_;
  BatchLimits limits_;
  int64_t rows_;
  int32_t first_position_;
  int64_t short_length_;
  Tensor pinned_;  // a row for each micro-batch in flight
  Tensor on_device_;
  int64_t used_ = 0;
  std::vector<int32_t> unsorted_;
  std::vector<int32_t> source_offsets_;  // of the sentences that are still searched
  int64_t hypotheses_ = 0;               // in the step before
};

}  // namespace weft
