#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/description.hpp"
#include "checkpoint/tensor_place.hpp"

namespace weft {

// All of an exported folder but the values of the weights.
struct ExportPlan {
  std::function<std::vector<TensorPlace>(const Parameter&)> places;
  std::map<std::string, float> scalars;  // tensors of one element
  Safetensors::Metadata metadata;
  std::map<std::string, std::string> files;  // contents by name
};

// Both throw InputError if the format cannot hold the model.
ExportPlan plan_fairseq_export(const ModelDescription& description);
ExportPlan plan_hf_export(const ModelDescription& description, DType dtype);

}  // namespace weft
