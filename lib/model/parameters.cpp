#include "model/parameters.hpp"

#include <algorithm>
#include <utility>

namespace weft {

void Unit::clear(Ops& ops, const UnitGradient& gradient, bool has_tokens) const {
  if (!gradient.fresh) return;
  if (!has_tokens) return ops.zero(gradient.values);
  int64_t done = 0;
  const auto zero_up_to = [&](int64_t end) {
    if (done < end) ops.zero(gradient.values.flat({done, end}));
  };
  for (const Range range : overwritten) {
    if (range.begin >= gradient.values.size()) break;  // it is in a later part
    zero_up_to(range.begin);
    done = range.end;
  }
  zero_up_to(gradient.values.size());
}

void stack_rows(std::vector<Parameter>& parts) {
  int64_t rows = 0;
  for (Parameter& part : parts) part.first_row = std::exchange(rows, rows + part.shape[0]);
  for (Parameter& part : parts) part.stacked_rows = rows;
}

int ParameterTable::add_unit(std::string name, bool resident) {
  units_.push_back({std::move(name)});
  if (resident) resident_units_ = static_cast<int>(units_.size());
  return current_ = static_cast<int>(units_.size()) - 1;
}

Slot ParameterTable::add(std::vector<Parameter> parts) {
  Unit& unit = units_[current_];
  const int64_t offset = unit.size;
  const bool is_vector = parts.front().shape.size() == 1;
  const int64_t cols = is_vector ? 1 : parts.front().shape[1];
  if (parts.front().stacked_rows == 0) stack_rows(parts);
  int64_t rows = 0;
  for (Parameter& part : parts) {
    part.unit = current_;
    part.elements = {offset + rows * cols, offset + (rows + part.shape[0]) * cols};
    rows += part.shape[0];
    parameters_.push_back(std::move(part));
  }
  unit.size = round_up(offset + rows * cols, kUnitAlignment);
  return is_vector ? Slot{offset, 1, rows} : Slot{offset, rows, cols};
}

void ParameterTable::mark_as_overwritten(Slot slot) {
  std::vector<Range>& ranges = units_[current_].overwritten;
  ranges.insert(std::ranges::upper_bound(ranges, slot.offset, {}, &Range::begin),
                Range{slot.offset, slot.offset + slot.rows * slot.cols});
}

int64_t ParameterTable::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.elements.size();
  return total;
}

}  // namespace weft
