#pragma once

#include <span>

#include "kernels/tensor.hpp"

namespace weft {

// How a model trades rows with the other members of one axis of the mesh. It knows them only by their places. Every
// call but size() and place() is collective: all members make the same calls in the same order, whatever their data.
class TokenExchange {
 public:
  virtual ~TokenExchange() = default;

  virtual int size() const = 0;
  virtual int place() const = 0;

  // sent[i] goes to place i, and received[i] comes from it. They are contiguous, of one type, and do not overlap. Sizes
  // may differ, and be 0, but both ends must agree on each. The exchange follows all device work queued so far, and
  // its tensors must be left alone until wait() has been given the result.
  virtual int64_t start(std::span<const Tensor> received, std::span<const Tensor> sent) = 0;

  // Device work queued after this call follows that exchange, and those started before it.
  virtual void wait(int64_t started) = 0;

  // Sums a few integers on the host, in place. A table in which each member fills its own row is thereby gathered.
  virtual void sum(std::span<int64_t> values) = 0;
};

// A model's exchanges, by axis. One is absent if its axis has one member, and in a model that is only counted.
struct TokenExchanges {
  TokenExchange* context = nullptr;
};

}  // namespace weft
