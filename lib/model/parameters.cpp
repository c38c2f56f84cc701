#include "model/parameters.hpp"

#include <cmath>

namespace weft {

Initializer Initializer::xavier(int64_t rows, int64_t cols, double gain) {
  return uniform(gain * std::sqrt(6.0 / static_cast<double>(rows + cols)));
}

int ParameterLayout::add_unit(std::string name) {
  units_.push_back({std::move(name)});
  return static_cast<int>(units_.size()) - 1;
}

Slot ParameterLayout::add(const std::vector<std::string>& names, const std::vector<int64_t>& shape,
                          Initializer initializer) {
  Unit& unit = units_.back();
  const bool is_vector = shape.size() == 1;
  const int64_t size = is_vector ? shape[0] : shape[0] * shape[1];
  const int64_t offset = unit.size;
  for (const std::string& name : names) {
    parameters_.push_back(
        {name, shape, initializer, static_cast<int>(units_.size()) - 1, {unit.size, unit.size + size}});
    unit.size += size;
  }
  unit.size = round_up(unit.size, kUnitAlignment);
  const int64_t stacked = shape[0] * std::ssize(names);
  return is_vector ? Slot{offset, 1, stacked} : Slot{offset, stacked, shape[1]};
}

NormSlots ParameterLayout::add_norm(const std::string& prefix, int64_t width) {
  return {add({prefix + ".weight"}, {width}, Initializer::constant(1)),
          add({prefix + ".bias"}, {width}, Initializer::constant(0))};
}

int64_t ParameterLayout::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.elements.size();
  return total;
}

}  // namespace weft
