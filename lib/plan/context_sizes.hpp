#pragma once

#include <vector>

#include "comm/layout.hpp"
#include "model/spec.hpp"

// The values that --context-parallel may have.
namespace weft {

// From 1 up, those that divide `ranks` and the heads of every layer.
std::vector<int> context_sizes(const ModelSpec& model, int ranks);

// Throws InputError, with the nearest sizes that would do, unless the layout's own divides its groups and the heads.
void check_context_size(const ModelSpec& model, const Layout& layout);

}  // namespace weft
