// What the plan says of --context-parallel.

#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Llama 3 8B.
constexpr const char* kEightBillion =
    "--arch llama --decoder-layers 32 --decoder-embed-dim 4096 --decoder-ffn-embed-dim 14336 --decoder-attention-heads "
    "32 --decoder-kv-heads 8 --vocab-size 128256 --bf16 --batch-size 1 --gpu h100 --nodes 4 --ranks-per-node 8 ";

using ContextPlan = PlanTest;

TEST_F(ContextPlan, EightBillionAtFullLengthFitsFourNodes) {
  const std::string command = kEightBillion + std::string("--tokens-per-sample 131072");
  const Json asked = plan(command);
  EXPECT_EQ(asked["parameters"], 8'030'261'248);
  EXPECT_FALSE(asked["fits"]);
  EXPECT_FALSE(asked.contains("with_fewer_layers"));
  const Json& advice = asked["recommended"];
  ASSERT_THAT(advice["flags"].get<std::string>(), AllOf(HasSubstr("--context-parallel"), Not(HasSubstr("offload"))));
  const Json followed = plan(changed(command, advice));
  EXPECT_TRUE(followed["leaves_room"]);
  EXPECT_EQ(followed["peak_bytes"], advice["peak_bytes"]);
  EXPECT_EQ(followed["batches_per_update"], asked["batches_per_update"]);
  EXPECT_GT(followed["nccl_bytes"], plan(command + " --shard-size 8")["nccl_bytes"]);
}

TEST_F(ContextPlan, SaysWhenItsTimesLeaveOutSlowerAttention) {
  const auto text = [&](int length) {
    return succeed(fmt::format("plan {} --context-parallel 8 --tokens-per-sample {}", kEightBillion, length)).output;
  };
  const char* caveat = "times do not allow for Weft's own attention";
  EXPECT_THAT(text(131072), HasSubstr(caveat));
  const std::string shorter = text(16384);
  EXPECT_EQ(shorter.find(caveat) != std::string::npos, shorter.find("has no cuDNN") != std::string::npos);
}

TEST_F(ContextPlan, IsNotRecommendedForShortSamples) {
  EXPECT_EQ(plan(kEightBillion + std::string("--tokens-per-sample 2048"))["recommended"]["context_parallel"], 1);
}

TEST_F(ContextPlan, ARankHasItsShareOfTheActivations) {
  const std::string gpt2 = "--arch gpt2 --vocab-size 50257 --batch-size 1 --device cpu --ranks-per-node 4 ";
  for (const auto& [model, place] : {std::pair{gpt2, "rank_host_bytes"}, {kEightBillion, "rank_gpu_bytes"}}) {
    for (const char* recompute : {"none", "blocks"}) {
      const auto bytes = [&, flags = model, key = place](int parts) {
        return plan(fmt::format("{} --tokens-per-sample 16384 --recompute {} --context-parallel {}", flags, recompute,
                                parts))[key]["activations"]
            .get<double>();
      };
      EXPECT_NEAR(4 * bytes(4) / bytes(1), 1, 0.1) << model << recompute;
    }
  }
}

// Of q, k, v and the result a rank keeps an eighth, and the backward pass sends twice as much as the forward pass.
TEST_F(ContextPlan, CountsTheExchangeAndTheIdleRanks) {
  const std::string command = kEightBillion + std::string("--tokens-per-sample 32768 --context-parallel 8 ");
  const Json shared = plan(command + "--batches-per-update 3");
  const double sent = 32768.0 / 8 * 32 * 3 * (2 * 4096 + 2 * 1024) * 2 * 7 / 8;
  EXPECT_NEAR(shared["exchange_seconds"].get<double>() *
                  shared["assumptions"]["inside_node_bytes_per_second"].get<double>() / sent,
              1, 1e-9);
  EXPECT_EQ(shared["idle_ranks"], 8);
  EXPECT_THAT(succeed("plan " + command + "--batches-per-update 3").output,
              AllOf(HasSubstr("each shared by 8 ranks"), HasSubstr("exchange of tokens"),
                    HasSubstr("3 micro-batches for 4 context groups, which leaves ranks 24 to 31 idle")));
}

// Compute takes no time here, so an update is the exchange inside nodes and the wait for the network.
TEST_F(ContextPlan, TheNetworkIsNotBlamedForAnExchangeInsideNodes) {
  const std::string command =
      "--arch llama --decoder-layers 2 --decoder-embed-dim 1024 --decoder-ffn-embed-dim 512 --decoder-attention-heads "
      "8 "
      "--vocab-size 1024 --bf16 --tokens-per-sample 8192 --batch-size 1 --batches-per-update 2 --context-parallel 8 "
      "--gpu h100 --nodes 2 --ranks-per-node 8 --device-tflops 100000 --node-link-gbps 10 --link-gbps 3";
  const Json best = plan(command)["recommended"];
  const double exchanging = best["exchange_seconds"].get<double>() / best["seconds"].get<double>();
  EXPECT_GT(exchanging, 0.1);
  EXPECT_THAT(succeed("plan " + command).output,
              HasSubstr(fmt::format("network   {:.0f}% of that time", 100 * (1 - exchanging))));
}

}  // namespace
}  // namespace weft::test
