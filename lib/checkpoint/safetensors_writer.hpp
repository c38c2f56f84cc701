#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/safetensors.hpp"
#include "checkpoint/tensor_place.hpp"

namespace weft {

// Writes a .safetensors file a few rows at a time, in any order.
class SafetensorsWriter {
 public:
  using Shapes = std::map<std::string, std::vector<int64_t>>;

  // All tensors have one floating type.
  SafetensorsWriter(const Path& path, DType dtype, const Shapes& shapes, const Safetensors::Metadata& metadata);

  // Whole rows of a parameter, from `row` on. Throws InputError if a value is too large for the type.
  void write(const TensorPlace& place, int64_t row_size, int64_t row, std::span<const float> values) const;

  void sync() const { file_.sync(); }

 private:
  void write_run(const std::string& tensor, int64_t first, std::span<const float> values) const;

  File file_;
  DType dtype_;
  std::map<std::string, int64_t> offsets_;  // in the file
};

}  // namespace weft
