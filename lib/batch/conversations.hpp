#pragma once

#include <functional>

#include "core/numbers.hpp"
#include "corpus/corpus.hpp"

namespace weft {

// A document of a corpus with /scored. Nothing is put before it, so its first token is never a target.
struct Conversation {
  int64_t document = 0;
  Range tokens;
  int64_t length = 0;  // the inputs that the loss depends on: those before its last scored token
  int64_t scored = 0;  // without its first token
  bool marks_first = false;
};

// In order, and with those that have nothing to score. Throws InputError if all are such.
void for_each_conversation(const Corpus& corpus, const std::function<void(const Conversation&)>& visit);

}  // namespace weft
