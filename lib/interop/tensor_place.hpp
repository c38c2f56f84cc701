#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "families/family.hpp"

// What fairseq and transformers call Weft's parameters, and how they store them.
namespace weft {

// A parameter is the rows from `first_row` on of a tensor in a file, or of its transpose. A vector's rows are its
// elements.
struct TensorPlace {
  std::string tensor;
  std::vector<int64_t> shape;  // of the tensor, as stored
  int64_t first_row = 0;
  bool transposed = false;
  int64_t run = 0;  // if not 0, it has only so many rows in each `period`
  int64_t period = 0;

  // Where one of the parameter's rows lies, and how many of the next `count` lie together there.
  Range rows_at(int64_t row, int64_t count) const {
    if (run == 0) return {first_row + row, first_row + row + count};
    const int64_t begin = first_row + row / run * period + row % run;
    return {begin, begin + std::min(count, run - row % run)};
  }
};

inline constexpr const char* kTokenTable = "decoder.embed_tokens.weight";

// fairseq's other names for the token table, where it is tied.
std::vector<std::string> fairseq_aliases(const ModelSpec& spec);

inline constexpr const char* kHfOutputTable = "lm_head.weight";

// `body_prefix` is the format's, or empty.
TensorPlace hf_place(const HfFormat& format, const Parameter& parameter, const std::string& body_prefix);

// Of a router or an expert, as transformers 5 holds it in memory and may save it: all of a layer's experts are in two
// tensors, under the same names in every family. Absent for other parameters.
std::optional<TensorPlace> hf_fused_place(const ModelSpec& spec, const Parameter& parameter,
                                          const std::string& body_prefix);

}  // namespace weft
