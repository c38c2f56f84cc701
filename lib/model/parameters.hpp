#pragma once

#include <string>
#include <vector>

#include "kernels/ops.hpp"

namespace weft {

// In elements: 256 bytes of a 16-bit type. Tensors and slices start at multiples of it.
inline constexpr int64_t kUnitAlignment = 128;
static_assert(kUnitAlignment % kSumBlock == 0);

// What a parameter is for. A family chooses its start values by this.
enum class Role {
  token_table,
  position_table,
  head,
  projection,  // between a table's width and its stack's
  norm,
  attention_input,
  attention_output,
  mlp_input,
  mlp_output,
  router,
  expert_input,  // the gate and up
  expert_output,
  adapter_a,
  adapter_b,
};

// A tensor under fairseq's name and shape, which is how files know it.
struct Parameter {
  std::string name;
  std::vector<int64_t> shape;  // one or two dimensions
  Role role = Role::norm;
  int64_t inputs = 0;        // of its matmul
  int64_t padding_row = -1;  // of a table
  int unit = 0;
  Range elements;  // its place in the unit

  // Several projections of one input are one matrix, which some files store whole.
  int64_t first_row = 0;
  int64_t stacked_rows = 0;
  int64_t head_dim = 0;  // of queries, keys and values
  bool frozen = false;   // always. Where all else is trained it stays in that table, and the optimizer passes over it.

  bool is_bias() const { return name.ends_with(".bias"); }
  bool is_of_adapter() const { return role == Role::adapter_a || role == Role::adapter_b; }
  int64_t row_size() const { return shape.size() == 2 ? shape[1] : 1; }
};

// Fills in first_row and stacked_rows, for parts that are stacked along their first dimension.
void stack_rows(std::vector<Parameter>& parts);

// Where a layer finds a matrix in its unit, be that weights or gradients. The default slot is absent.
struct Slot {
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  bool frozen = false;  // it is in the table of frozen parameters

  bool present() const { return rows > 0; }
  bool is_trained() const { return present() && !frozen; }
  template <class Byte>
  TensorView<Byte> in(TensorView<Byte> unit) const {
    return present() ? unit.matrix(offset, rows, cols) : TensorView<Byte>{};
  }
};

// A unit's gradient during a backward pass, in a flat fp32 buffer.
struct UnitGradient {
  Tensor values;
  bool fresh = false;  // it holds no earlier pass, so what is in it is to be replaced, not added to
};

// Parameters that are gathered and reduced together, in one flat buffer whose gaps are zero.
struct Unit {
  std::string name;
  int64_t size = 0;                // a multiple of kUnitAlignment
  std::vector<Range> overwritten;  // rising; the first op of a backward pass on each writes all of its gradient

  // If not 0, the unit holds this many experts and nothing else, one after the other. Each has the gate, up, and then
  // the output's matrix.
  int64_t experts = 0;
  int64_t expert_stride() const { return size / experts; }  // a multiple of kUnitAlignment

  // With --expert-parallel, the experts are this many equal parts. A rank computes with one of them, and that is all
  // that it is given of the weights and of the gradient.
  int parts = 1;

  // Zeroes what a backward pass will not overwrite in a fresh gradient: all of it, if the pass has no tokens.
  void clear(Ops& ops, const UnitGradient& gradient, bool has_tokens) const;
};

// How much of the model a unit holds. Smaller units need smaller buffers, and more collectives.
enum class UnitSize { block, sublayer, matrix };

// The embeddings, and the head but for an untied table. It is needed at both ends of a pass, so it stays gathered.
inline constexpr int kRootUnit = 0;

// An untied table. It is far larger than a block, so like the root it has buffers of its own, and stays gathered.
inline constexpr int kHeadUnit = 1;

// Parameters and their places.
class ParameterTable {
 public:
  // Both choose the current unit. Resident units come first, and the first is always one.
  int add_unit(std::string name, bool resident = false);
  void go_to_unit(int unit) { current_ = unit; }

  // A pass begins and ends with the root, so that must have a size.
  void pad_empty_root() { units_[kRootUnit].size = std::max(units_[kRootUnit].size, kUnitAlignment); }

  // The root and the head's. The blocks' units follow them.
  int resident_units() const { return resident_units_; }

  // Adds a matrix or a vector to the current unit, or several that are used as one, stacked along their first
  // dimension. Of each, the unit and the place are filled in, and its rows in the stack unless it has them.
  Slot add(std::vector<Parameter> parts);

  // Declares that a backward pass replaces a fresh gradient of this slot of the current unit.
  void mark_as_overwritten(Slot slot);

  // Declares that the current unit is all experts.
  void mark_as_experts(int64_t count, int parts) {
    units_[current_].experts = count;
    units_[current_].parts = parts;
  }

  const std::vector<Unit>& units() const { return units_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  int64_t count() const;

 private:
  std::vector<Unit> units_;
  std::vector<Parameter> parameters_;
  int current_ = 0;
  int resident_units_ = 1;
};

// Where a model gets its weights. On several ranks these calls are collective, so their order never depends on data.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Says that `unit` is wanted next, and releases all but the resident units and the one acquired last.
  virtual void prefetch(int unit) = 0;
  virtual ConstTensor acquire(int unit) = 0;
};

// Where a model leaves its gradients. Besides the root, one unit is open at a time.
class GradientSink {
 public:
  virtual ~GradientSink() = default;

  virtual UnitGradient open(int unit) = 0;
  virtual void submit(int unit) = 0;
};

}  // namespace weft
