#include "model/parameters.hpp"

#include <cmath>

namespace weft {

Initializer Initializer::xavier(int64_t rows, int64_t cols, double gain) {
  return uniform(gain * std::sqrt(6.0 / static_cast<double>(rows + cols)));
}

int ParameterLayout::add_unit(std::string name) {
  units_.push_back({std::move(name)});
  return newest_unit();
}

Slot ParameterLayout::add(const std::string& name, const std::vector<int64_t>& shape, Initializer initializer) {
  return add_stacked({{name, shape, initializer}});
}

Slot ParameterLayout::add_stacked(std::vector<Parameter> parts) {
  Unit& unit = units_.back();
  const int64_t offset = unit.size;
  const bool is_vector = parts.front().shape.size() == 1;
  const int64_t cols = is_vector ? 1 : parts.front().shape[1];
  int64_t rows = 0;
  for (Parameter& part : parts) {
    part.unit = newest_unit();
    part.elements = {offset + rows * cols, offset + (rows + part.shape[0]) * cols};
    rows += part.shape[0];
    parameters_.push_back(std::move(part));
  }
  unit.size = round_up(offset + rows * cols, kUnitAlignment);
  return is_vector ? Slot{offset, 1, rows} : Slot{offset, rows, cols};
}

int64_t ParameterLayout::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.elements.size();
  return total;
}

}  // namespace weft
