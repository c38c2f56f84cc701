#pragma once

#include <vector>

#include "model/config.hpp"

// The tables of positions that are computed rather than learned. Both have a row for each position from 0.
namespace weft {

// [rows, width]: all the sines, then all the cosines, then a zero if the width is odd.
std::vector<float> sinusoid_table(int64_t rows, int64_t width);

// [rows, head_dim], as Rotation wants it.
std::vector<float> rotary_table(int64_t rows, int64_t head_dim, const Rotary& rotary);

}  // namespace weft
