#include "model/model_parameters.hpp"

namespace weft {

ModelParameters::ModelParameters(Tuning tuning) : tuning_(std::move(tuning)), units_{{"the embeddings"}} {
  ModelUnit& root = units_.front();
  root.trained = trained_.add_unit(root.name);
  if (tuning_.is_partial()) root.frozen = frozen_.add_unit(root.name);
}

void ModelParameters::add_unit(std::string name) {
  current_ = static_cast<int>(units_.size());
  units_.push_back({std::move(name)});
}

void ModelParameters::add_head_unit(const std::function<void()>& declare) {
  add_unit("the head");
  resident_units_ = current_ + 1;
  declare();
  current_ = kRootUnit;
}

bool ModelParameters::is_frozen(const Parameter& parameter) const {
  if (!tuning_.is_partial() || parameter.is_of_adapter()) return false;
  return parameter.frozen || tuning_.freezes(parameter.name);
}

Slot ModelParameters::add(std::vector<Parameter> parts) {
  const bool frozen = is_frozen(parts.front());
  ParameterTable& table = frozen ? frozen_ : trained_;
  int& unit = frozen ? units_[current_].frozen : units_[current_].trained;
  if (unit < 0) unit = table.add_unit(units_[current_].name, current_ < resident_units_);
  table.go_to_unit(unit);
  Slot slot = table.add(std::move(parts));
  slot.frozen = frozen;
  return slot;
}

void ModelParameters::mark_as_overwritten(Slot slot) {
  if (slot.frozen) return;
  trained_.go_to_unit(units_[current_].trained);
  trained_.mark_as_overwritten(slot);
}

void ModelParameters::finish() {
  trained_.pad_empty_root();
  if (tuning_.is_partial()) frozen_.pad_empty_root();
}

}  // namespace weft
