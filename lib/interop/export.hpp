#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "interop/description.hpp"
#include "interop/tensor_place.hpp"
#include "kernels/tensor.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {

enum class ExportFormat { fairseq, hf, peft };

struct ExportOptions {
  std::vector<Path> models;  // whose mean is written
  Path base_model;           // where their base is now, if they have one
  Path out;
  std::optional<ExportFormat> format;  // by default that of the model's family
  DType dtype = DType::f32;
  TokenizerOptions tokenizer;  // for a model that has none, or only a dictionary
  bool no_tokenizer = false;
  std::optional<double> max_shard_gb;  // of a file of weights in transformers' format, unless one tensor is larger
};

// Not collective. Holds a few rows at a time, and leaves nothing behind if it fails.
void export_model(const ExportOptions& options);

// All of an exported folder but the values of the weights.
struct ExportPlan {
  struct Constant {
    std::vector<int64_t> shape;
    std::vector<float> values;
  };

  std::function<std::vector<TensorPlace>(const Parameter&)> places;
  std::map<std::string, Constant> constants;  // tensors that are no parameters
  Safetensors::Metadata metadata;
  std::map<std::string, std::string> files;  // contents by name
};

// Both throw InputError if the format cannot hold the model.
ExportPlan plan_fairseq_export(const ModelDescription& description);
ExportPlan plan_hf_export(const ModelDescription& description, DType dtype);

}  // namespace weft
