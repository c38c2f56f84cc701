#include "corpus/shared_tokenizer.hpp"

#include <mutex>
#include <vector>

namespace weft {

SharedTokenizer::SharedTokenizer(TokenizerSpec spec) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<const TokenizerSpec>> held;
  const std::scoped_lock lock(mutex);
  std::erase_if(held, [](const auto& other) { return other.expired(); });
  for (const auto& other : held) {
    spec_ = other.lock();
    if (spec_ && *spec_ == spec) return;
  }
  spec_ = std::make_shared<const TokenizerSpec>(std::move(spec));
  held.emplace_back(spec_);
}

}  // namespace weft
