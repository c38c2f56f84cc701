#pragma once

#include <memory>

#include "tokenize/tokenizer.hpp"

namespace weft {

// A tokenizer's files, of which a process holds one copy however many corpora have them. They can be tens of MB, and a
// multilingual run opens hundreds of corpora.
class SharedTokenizer {
 public:
  SharedTokenizer() : SharedTokenizer(TokenizerSpec{}) {}
  SharedTokenizer(TokenizerSpec spec);

  const TokenizerSpec& operator*() const { return *spec_; }
  const TokenizerSpec* operator->() const { return spec_.get(); }

 private:
  std::shared_ptr<const TokenizerSpec> spec_;
};

}  // namespace weft
