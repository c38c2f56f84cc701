#pragma once

#include <string>
#include <vector>

#include "model/config.hpp"
#include "model/parameters.hpp"

// What fairseq and transformers call Weft's parameters, and how they store them.
namespace weft {

// A parameter is the rows from `first_row` on of a tensor in a file, or of its transpose. A vector's rows are its
// elements.
struct TensorPlace {
  std::string tensor;
  std::vector<int64_t> shape;  // of the tensor, as stored
  int64_t first_row = 0;
  bool transposed = false;
};

inline constexpr const char* kTokenTable = "decoder.embed_tokens.weight";

// Allocates nothing.
std::vector<Parameter> parameters_of(const ModelConfig& config);

// The elements in one of its rows.
int64_t row_size(const Parameter& parameter);

// fairseq's other names for the token table, where it is tied.
std::vector<std::string> fairseq_aliases(const ModelConfig& config);

// "transformer." or "model.", which a file that was saved without the head leaves out.
std::string hf_body_prefix(const ModelConfig& config);

inline constexpr const char* kHfOutputTable = "lm_head.weight";

// For a model that a config.json describes.
TensorPlace hf_place(const ModelConfig& config, const Parameter& parameter, const std::string& body_prefix);

}  // namespace weft
