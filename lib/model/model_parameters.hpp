#pragma once

#include <functional>

#include "model/parameters.hpp"
#include "model/tuning.hpp"

namespace weft {

// A model's parameters, in two tables. Gradients, the optimizer, slow links and checkpoints know only the trained one.
// Each unit of the model has a unit in either table, or in both. Layers declare their parameters as they are built.
class ModelParameters {
 public:
  struct ModelUnit {
    std::string name;
    int trained = -1;  // its number in each table; -1 if it has nothing there
    int frozen = -1;
  };

  // Begins the root.
  explicit ModelParameters(Tuning tuning = {});

  void add_unit(std::string name);
  int current_unit() const { return current_; }

  // What `declare` adds goes into kHeadUnit. After it, the root is filled further.
  void add_head_unit(const std::function<void()>& declare);

  bool is_frozen(const Parameter& parameter) const;

  // As in ParameterTable, for the current unit. The parts are all trained or all frozen.
  Slot add(std::vector<Parameter> parts);
  void mark_as_overwritten(Slot slot);
  void mark_as_experts(Slot last, int64_t count, int parts) {
    (last.frozen ? frozen_ : trained_).mark_as_experts(count, parts);
  }

  // After the last layer.
  void finish();

  const Tuning& tuning() const { return tuning_; }
  const std::vector<ModelUnit>& units() const { return units_; }
  const ParameterTable& trained() const { return trained_; }
  const ParameterTable& frozen() const { return frozen_; }  // has no unit unless the tuning is partial

  // Grows whenever a layer declares something that is trained.
  size_t trained_so_far() const { return trained_.parameters().size(); }

 private:
  Tuning tuning_;
  ParameterTable trained_;
  ParameterTable frozen_;
  std::vector<ModelUnit> units_;
  int current_ = kRootUnit;
  int resident_units_ = 1;
};

}  // namespace weft
