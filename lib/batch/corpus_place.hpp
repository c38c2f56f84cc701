#pragma once

#include "core/numbers.hpp"

namespace weft {

// How far a run has come in one corpus of a mix.
struct CorpusPlace {
  uint64_t digest = 0;  // by which a resumed run knows the corpus
  int64_t samples = 1;  // in each of its epochs
  int64_t epoch = 1;
  int64_t sample = 0;  // the next, in this epoch's order
  int64_t weight = 0;  // its share, as an integer
  int64_t credit = 0;  // the tokens that it is owed, times the sum of all weights

  // The times that it has been read.
  double epochs() const {
    return static_cast<double>(epoch - 1) + static_cast<double>(sample) / static_cast<double>(samples);
  }
  friend bool operator==(const CorpusPlace&, const CorpusPlace&) = default;
};

}  // namespace weft
