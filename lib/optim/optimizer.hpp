#pragma once

#include <array>
#include <map>
#include <optional>

#include "core/names.hpp"
#include "kernels/ops.hpp"

namespace weft {

// Parameters that may have a rate of their own. Every parameter is in one.
enum class ParameterGroup { blocks, embeddings, head, vectors };
Names<ParameterGroup> parameter_group_names();

struct OptimizerOptions {
  // fairseq's two optimizers differ only in where epsilon stands: `adam` adds it to sqrt(v) before the bias
  // correction, and `cpu_adam` after, as PyTorch's AdamW does. `muon` leaves to `cpu_adam` all but the blocks'
  // matrices.
  enum class Kind { adam, cpu_adam, muon };
  Kind kind = Kind::adam;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double muon_momentum = 0.95;
  double weight_decay = 0;             // decoupled
  std::optional<bool> decays_vectors;  // by default, unless it is Muon
  std::map<ParameterGroup, double> lr_scales;

  bool is_muon() const { return kind == Kind::muon; }
  bool decays(ParameterGroup group) const {
    return group != ParameterGroup::vectors || decays_vectors.value_or(!is_muon());
  }
};

// What a group's step differs by.
struct GroupRates {
  double lr_scale = 1;
  double weight_decay = 0;

  static GroupRates of(const OptimizerOptions& options, ParameterGroup group);
  friend bool operator==(const GroupRates&, const GroupRates&) = default;
};

struct OptimizerStep {
  int64_t number = 1;  // counted from 1
  double learning_rate = 0;
  double gradient_scale = 1;
};

AdamStep adam_step(const OptimizerOptions& options, const OptimizerStep& step, GroupRates rates);

// For a matrix of this shape, whose update gets about the root mean square of AdamW's.
MuonStep muon_step(const OptimizerOptions& options, const OptimizerStep& step, int64_t rows, int64_t cols);

// What a gradient of this norm is multiplied by. A limit of 0 is no limit.
double clip_factor(double norm, double limit);

// The optimizer's arrays, each as long as the weights. Muon's momentum is the first moment, and it leaves the second
// alone.
inline constexpr std::array kOptimizerStateNames{"first_moment", "second_moment"};

}  // namespace weft
