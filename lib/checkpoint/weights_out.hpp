#pragma once

#include <optional>
#include <vector>

#include "core/file.hpp"
#include "data/tokenizer_options.hpp"
#include "kernels/tensor.hpp"

namespace weft {

enum class ExportFormat { fairseq, hf };

struct ExportOptions {
  std::vector<Path> models;  // whose mean is written
  Path out;
  std::optional<ExportFormat> format;  // by default that of the model's family
  DType dtype = DType::f32;
  TokenizerOptions tokenizer;  // for a model that has none, or only a dictionary
  bool no_tokenizer = false;
};

// Not collective. Holds a few rows at a time, and leaves nothing behind if it fails.
void export_model(const ExportOptions& options);

}  // namespace weft
