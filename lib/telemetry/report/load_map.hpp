#pragma once

#include <string>
#include <vector>

namespace weft::report {

// As SVG, with a row for each block and a cell for each of its experts, coloured by its tokens over the block's mean.
// There is at least one block, and all have the same number of experts.
std::string draw_load_map(const std::vector<std::vector<int64_t>>& blocks);

}  // namespace weft::report
