#pragma once

#include "fuzz.hpp"

// Random bytes seldom leave JSON or a deck well formed, so most mutations move whole values.
namespace weft::fuzz {

void mutate(Parts& parts, unsigned seed);

// Takes a part, a line or a value from the other input.
void cross(Parts& parts, const Parts& other, unsigned seed);

}  // namespace weft::fuzz
