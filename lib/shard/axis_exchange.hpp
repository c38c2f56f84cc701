#pragma once

#include <optional>

#include "comm/collectives.hpp"
#include "core/activity.hpp"
#include "model/token_exchange.hpp"

namespace weft {

// The exchange of tokens along one axis of the mesh.
class AxisExchange final : public TokenExchange {
 public:
  // Collective for the job.
  AxisExchange(const Axis& axis, const Mesh& mesh, Collectives& collectives)
      : members_(mesh.open_axis(axis)), collectives_(collectives), axis_(collectives.connect_axis(members_, axis)) {}

  int size() const override { return members_.size(); }
  int place() const override { return members_.rank(); }

  int64_t start(std::span<const Tensor> received, std::span<const Tensor> sent) override {
    const activity::InPhase phase(Phase::exchange);
    return collectives_.exchange_tokens(axis_, received, sent).number;
  }

  void wait(int64_t started) override {
    const activity::InPhase phase(Phase::exchange);
    collectives_.wait({Ticket::Lane::tokens, started});
  }

  void sum(std::span<int64_t> values) override {
    const activity::InPhase phase(Phase::exchange);
    members_.all_reduce(values, Communicator::Op::sum);
  }

 private:
  Communicator members_;
  Collectives& collectives_;
  int axis_;
};

// The exchanges of a layout's axes, as far as those have several members.
class MeshExchanges {
 public:
  // Collective.
  MeshExchanges(const Mesh& mesh, Collectives& collectives) {
    if (const Axis axis = mesh.layout().context(); axis.size > 1) context_.emplace(axis, mesh, collectives);
  }

  TokenExchanges for_model() { return {.context = context_ ? &*context_ : nullptr}; }

 private:
  std::optional<AxisExchange> context_;
};

}  // namespace weft
