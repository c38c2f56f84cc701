// Ranks that share a micro-batch get, between them, the loss and the gradient of one rank that has it all.

#include "model/layers/head_exchange.hpp"
#include "shard/axis_exchange.hpp"
#include "support/mpi_main.hpp"
#include "whole_model.hpp"

namespace weft {
namespace {

constexpr int64_t kHeads = 12;

// Key heads that the ranks divide, that divide the ranks, and that do neither.
ModelSpec with_heads_to_share(ModelSpec spec, int turn) {
  constexpr std::array<int64_t, 5> kKeyHeads{12, 1, 3, 4, 2};
  const auto change = [&](StackSpec& stack) {
    for (BlockSpec& block : stack.blocks) {
      block.attention.heads = kHeads;
      block.attention.kv_heads = kKeyHeads.at(turn++ % kKeyHeads.size());
    }
  };
  change(spec.decoder);
  if (spec.encoder) change(*spec.encoder);
  return spec;
}

// Counts the exchanges that go through it.
struct CountedExchange final : TokenExchange {
  explicit CountedExchange(TokenExchange& real) : inner(real) {}
  int size() const override { return inner.size(); }
  int place() const override { return inner.place(); }
  void wait(int64_t started) override { inner.wait(started); }
  void sum(std::span<int64_t> values) override { inner.sum(values); }
  int64_t start(std::span<const Tensor> received, std::span<const Tensor> sent) override {
    ++calls;
    for (int peer = 0; peer < size(); ++peer) elements += peer != place() ? sent[peer].size() : 0;
    return inner.start(received, sent);
  }

  TokenExchange& inner;
  int64_t calls = 0;
  int64_t elements = 0;
};

class SharedBatch : public testing::TestWithParam<int> {
 protected:
  // The losses in evaluation and in training, and then the gradient.
  static std::vector<double> result_of(WholeModel& whole, const MicroBatch& batch) {
    std::vector<double> result{whole.loss(batch, Mode::evaluate), whole.loss(batch, Mode::train, true)};
    for (const Parameter& parameter : whole.model.table().parameters())
      std::ranges::copy(WholeModel::part(whole.gradients, parameter), std::back_inserter(result));
    return result;
  }

  // Long ones, ones that leave some rank no targets or no source, one with few tokens in the loss, and none.
  std::vector<MicroBatch> batches() const {
    const auto batch = [&](const std::vector<int32_t>& lengths, const std::vector<int32_t>& sources) {
      return random_batch(lengths, spec_.encoder ? sources : std::vector<int32_t>{});
    };
    std::vector all{batch({7, 1, 12, 11}, {1, 15, 9, 4}), batch({1}, {9}), batch({5}, {1}), batch({9, 8}, {3, 3})};
    all.back().loss_weights.assign(17, 0);
    for (const int token : {0, 14, 15}) all.back().loss_weights[token] = 1;
    all.emplace_back();
    return all;
  }

  ModelSpec spec_ = with_heads_to_share(variants().at(GetParam()), GetParam());
  const int ranks_ = test::world().size();
  Mesh mesh_{test::world(), "world", ranks_};
  std::unique_ptr<Collectives> collectives_ = open_mpi_collectives(mesh_);
  AxisExchange exchange_{mesh_.layout().context(), mesh_, *collectives_};
};

TEST_P(SharedBatch, GivesTheLossAndGradientOfOneRank) {
  WholeModel alone(spec_, {.limits = {31, 4, 16, true}});
  std::vector<std::vector<double>> expected;
  for (const MicroBatch& batch : batches()) expected.push_back(result_of(alone, batch));
  for (const Recompute recompute : {Recompute::none, Recompute::cheap, Recompute::blocks}) {
    const auto unit_size = static_cast<UnitSize>((GetParam() + static_cast<int>(recompute)) % 3);
    WholeModel part(
        spec_,
        {.limits = {31, 4, 16, true}, .recompute = recompute, .unit_size = unit_size, .context_parallel = ranks_});
    CountedExchange counted(exchange_);
    part.model.exchange_tokens_through({.context = &counted});
    std::vector<int64_t> calls;
    for (const MicroBatch& batch : batches()) {
      std::vector<double> sum = result_of(part, batch);
      test::world().all().all_reduce(std::span(sum), Communicator::Op::sum);
      const std::vector<double>& wanted = expected[calls.size()];
      double squares = 0;
      double error = 0;
      for (size_t i = 2; i < sum.size(); ++i) {
        squares += wanted[i] * wanted[i];
        error += (sum[i] - wanted[i]) * (sum[i] - wanted[i]);
      }
      EXPECT_LE(std::sqrt(error), 1e-5 * std::sqrt(squares)) << "micro-batch " << calls.size();
      for (const int loss : {0, 1}) EXPECT_NEAR(sum[loss], wanted[loss], 1e-6 * wanted[loss]);
      calls.push_back(std::exchange(counted.calls, 0));
    }
    EXPECT_THAT(calls, testing::Each(calls.front())) << "the exchanges depend on the data";
  }
}

TEST_P(SharedBatch, SendsWhatItDeclares) {
  WholeModel part(spec_, {.limits = {12, 1, 12}, .context_parallel = ranks_});
  CountedExchange counted(exchange_);
  part.model.exchange_tokens_through({.context = &counted});
  part.loss(random_batch({12}, std::vector<int32_t>(spec_.encoder ? 1 : 0, 12)), Mode::train, true);
  EXPECT_EQ(counted.elements, 12 / ranks_ * (part.model.exchanged_in_forward() + part.model.exchanged_in_backward()));
}

INSTANTIATE_TEST_SUITE_P(Of, SharedBatch, testing::Range(0, kVariants));

TEST(HeadShare, GivesEveryQueryHeadItsOwnKeyHead) {
  for (int64_t heads = 1; heads <= 48; ++heads) {
    for (int64_t kv_heads = 1; kv_heads <= heads; ++kv_heads) {
      for (int64_t parts = 1; heads % kv_heads == 0 && parts <= heads; ++parts) {
        if (heads % parts != 0) continue;
        const HeadShare share({.heads = heads, .kv_heads = kv_heads}, parts);
        for (int64_t head = 0; head < heads; ++head)
          ASSERT_EQ(head / (share.heads / share.kv_heads) / share.copies, head / (heads / kv_heads));
        ASSERT_EQ(share.copies == 1, kv_heads % parts == 0);
      }
    }
  }
}

}  // namespace
}  // namespace weft
