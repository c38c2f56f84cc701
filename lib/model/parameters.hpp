#pragma once

#include <string>
#include <vector>

#include "kernels/ops.hpp"

namespace weft {

// In elements: 256 bytes of a 16-bit type. Tensors and slices start at multiples of it.
inline constexpr int64_t kUnitAlignment = 128;
static_assert(kUnitAlignment % kSumBlock == 0);

struct Initializer {
  enum class Kind { constant, uniform, normal };
  Kind kind = Kind::constant;
  double scale = 0;       // the constant, the bound or the standard deviation
  int64_t zero_row = -1;  // a table's padding row

  static Initializer constant(double value) { return {Kind::constant, value}; }
  static Initializer uniform(double bound) { return {Kind::uniform, bound}; }
  static Initializer normal(double deviation, int64_t zero_row = -1) { return {Kind::normal, deviation, zero_row}; }
  static Initializer xavier(int64_t rows, int64_t cols, double gain = 1);
};

// A tensor under fairseq's name and shape, which is how files know it.
struct Parameter {
  std::string name;
  std::vector<int64_t> shape;  // one or two dimensions
  Initializer initializer;
  int unit = 0;
  Range elements;  // its place in the unit
};

// Where a layer finds a matrix in its unit, be that weights or gradients. The default slot is absent.
struct Slot {
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  bool present() const { return rows > 0; }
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

struct LinearSlots {
  Slot matrix;
  Slot bias;

  LinearWeights weights(ConstTensor unit) const { return {matrix.in(unit), bias.in(unit)}; }
  LinearGradients gradients(const UnitGradient& unit) const {
    return {matrix.in(unit.values), bias.in(unit.values), unit.fresh};
  }
};

// Parameters that are gathered and reduced together, in one flat buffer whose gaps are zero.
struct Unit {
  std::string name;
  int64_t size = 0;             // a multiple of kUnitAlignment
  std::vector<Range> products;  // rising; the first op of a backward pass on each writes all of its gradient

  // Zeroes what a backward pass will not overwrite in a fresh gradient: all of it, if the pass has no tokens.
  void clear(Ops& ops, const UnitGradient& gradient, bool has_tokens) const;
};

// How much of the model a unit holds. Smaller units need smaller buffers, and more collectives.
enum class UnitSize { block, sublayer, matrix };

// The embeddings and the head. It is needed at both ends of a pass, so it stays gathered.
inline constexpr int kRootUnit = 0;

// Every parameter of a model and its place. Layers declare theirs as they are built.
class ParameterLayout {
 public:
  int add_unit(std::string name);
  int newest_unit() const { return static_cast<int>(units_.size()) - 1; }

  // Adds a matrix or a vector to the newest unit.
  Slot add(const std::string& name, const std::vector<int64_t>& shape, Initializer initializer);

  // The same for several that are used as one, stacked along their first dimension. Of each, the unit and the place are
  // filled in.
  Slot add_stacked(std::vector<Parameter> parts);

  // Declares that these, in the newest unit, are the weights of a product. Returns them.
  LinearSlots as_product(const LinearSlots& slots);

  const std::vector<Unit>& units() const { return units_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  int64_t count() const;

 private:
  std::vector<Unit> units_;
  std::vector<Parameter> parameters_;
};

// Where a model gets its weights. On several ranks these calls are collective, so their order never depends on data.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Says that `unit` is wanted next, and releases all but the root and the unit acquired last.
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
