#pragma once

#include <array>

#include "batch/micro_batch.hpp"
#include "model/token_exchange.hpp"

namespace weft {

// The ranks that share a micro-batch, as one of them sees it. Each is given the whole micro-batch, and takes one run of
// its tokens. The default group has one member.
struct ContextGroup {
  TokenExchange* exchange = nullptr;

  int size() const { return exchange != nullptr ? exchange->size() : 1; }
  int place() const { return exchange != nullptr ? exchange->place() : 0; }

  // Of so many tokens. The parts differ by one token at most, and some are empty if there are fewer than members.
  Range part_of(int64_t tokens, int member) const { return {tokens * member / size(), tokens * (member + 1) / size()}; }
  Range own_part(int64_t tokens) const { return part_of(tokens, place()); }

  // Collective.
  void sum(std::span<int64_t> values) const {
    if (exchange != nullptr) exchange->sum(values);
  }

  // Collective. A member that could not read the micro-batch has an empty one, and then all must, or their exchanges
  // would not match.
  const MicroBatch& agreed(const MicroBatch& batch) const {
    static const MicroBatch none;
    std::array lacking{int64_t{batch.tokens() == 0}};
    sum(lacking);
    return lacking[0] > 0 ? none : batch;
  }
  const MicroBatch& agreed(MicroBatch&&) const = delete;
};

}  // namespace weft
