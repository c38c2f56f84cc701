#pragma once

#include <string>
#include <vector>

#include "kernels/ops.hpp"

namespace weft {

// The ops of one training run, with their sizes and variants. The same list serves to check them and to time them.
struct OpShapes {
  // What is fused onto a matmul.
  struct Fused {
    Activation activation = Activation::none;
    bool drops = false;
    bool has_residual = false;
    bool in_place = false;  // the residual is the result

    friend bool operator==(const Fused&, const Fused&) = default;
  };

  // A layer: y[rows, out] from x[rows, in], and both its gradients.
  struct Matmul {
    std::string name;
    int64_t rows = 0;
    int64_t in = 0;
    int64_t out = 0;
    bool has_bias = false;
    Fused forward;
    Fused backward;  // onto the input's gradient

    friend bool operator==(const Matmul&, const Matmul&) = default;
  };

  struct Attention {
    std::string name;
    int64_t heads = 0;
    int64_t kv_heads = 0;
    int64_t head_dim = 0;
    bool causal = true;
    bool is_cross = false;
    int64_t rotated = 0;  // columns of each head
    bool drops = false;
    int64_t window = 0;  // these three as in AttentionInputs
    float soft_cap = 0;
    float scale = 0;

    friend bool operator==(const Attention&, const Attention&) = default;
  };

  struct Norm {
    bool is_rms = false;
    int64_t width = 0;
    bool adds_one = false;
    int64_t heads = 0;  // if not 0 it is a head_norm(), over so many heads of this width

    const char* name() const { return heads > 0 ? "head norm" : (is_rms ? "RMS norm" : "layer norm"); }
    friend bool operator==(const Norm&, const Norm&) = default;
  };

  // Their matmuls are among the others, at the mean number of rows.
  struct Experts {
    int64_t count = 0;
    int64_t active = 0;
    int64_t width = 0;
    bool renormalises = false;
    Activation gate = Activation::silu;

    friend bool operator==(const Experts&, const Experts&) = default;
  };

  DType dtype = DType::f32;
  int64_t tokens = 0;  // that a rank holds of a micro-batch
  int64_t length = 0;  // of a sequence
  bool equal_lengths = true;
  int64_t width = 0;
  int64_t vocab_size = 0;
  int64_t logits_rows = 0;
  std::vector<Matmul> matmuls;
  std::vector<Attention> attentions;
  std::vector<Norm> norms;
  std::vector<Experts> experts;
  int64_t glu_width = 0;  // 0 without a gated MLP
  Activation gate = Activation::silu;
  float logits_soft_cap = 0;
  bool drops = false;
  bool activates_again = false;  // in the backward pass
  bool searches = false;         // validation runs a beam search

  int64_t slice_size = 0;    // of the largest unit, in the largest group
  bool has_adam = true;      // false with offload, where the CPU runs it
  DType state = DType::f32;  // of Adam and of the gradient's sum
  bool fixed_point = false;
  bool has_muon = false;
  int64_t context_parts = 1;  // as in Workload

  const char* glu_name() const { return gate == Activation::silu ? "SwiGLU" : "GeGLU"; }
};

}  // namespace weft
