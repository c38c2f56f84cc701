#pragma once

#include <string>
#include <vector>

namespace weft {

// For a setting of transformers, axolotl or torchtitan, the flags that stand for it in one command or another.
// It serves only to advise, since few mean exactly the same.
std::vector<std::string> names_in_weft(const std::string& name);

}  // namespace weft
