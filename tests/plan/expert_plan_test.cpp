// What the plan says of --expert-parallel.

#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

using ExpertPlan = PlanTest;

// Qwen3 30B-A3B.
TEST_F(ExpertPlan, ThirtyBillionWithThreeActiveFitsFourNodes) {
  const std::string command =
      "--arch qwen3_moe --vocab-size 151936 --bf16 --tokens-per-sample 2048 --batch-size 1 --update-freq 8 --gpu h100 "
      "--nodes 4 --ranks-per-node 8 ";
  const Json asked = plan(command);
  EXPECT_EQ(asked["parameters"], 30'532'122'624);
  EXPECT_FALSE(asked["fits"]);
  const Json& advice = asked["recommended"];
  EXPECT_THAT(advice["flags"].get<std::string>(), AllOf(HasSubstr("--expert-parallel 8"), Not(HasSubstr("offload"))));
  EXPECT_TRUE(advice["leaves_room"]);
}

class SmallExpertPlan : public PlanTest {
 protected:
  static constexpr double kExperts = 2.0 * 8 * 3 * 1024 * 4096;  // their parameters in all

  Json with(int parts, const std::string& more = "") const {
    return plan(fmt::format(
        "--arch mixtral --decoder-layers 2 --decoder-embed-dim 1024 --decoder-ffn-embed-dim 4096 --vocab-size 1024 "
        "--bf16 --tokens-per-sample 1024 --batch-size 1 --gpu h100 --ranks-per-node 8 --reshard-after-forward "
        "--expert-parallel {} {}",
        parts, more));
  }
};

// Without the flag, two buffers hold a block's experts in bf16, and two their gradient in fp32.
TEST_F(SmallExpertPlan, NoRankHasRoomForAllExperts) {
  const auto gathered = [&](int parts) { return with(parts)["rank_gpu_bytes"]["gathered_units"].get<double>(); };
  const double whole = gathered(1);
  EXPECT_GE(whole, 12 * kExperts / 2);
  EXPECT_LT(gathered(4), 0.4 * whole);
  EXPECT_LT(gathered(8), 0.05 * whole);
}

TEST_F(SmallExpertPlan, TokensTravelInPlaceOfExperts) {
  const Json without = with(1);
  const Json dealt = with(8);
  const double rows = 2.0 * 1024 * 2 * 1024 * 2 * 7 / 8;  // the bytes that a rank sends to all blocks' experts
  const double weights = kExperts * 7 * (2 + 2 + 4);
  EXPECT_EQ(without["bytes_inside_nodes"].get<double>() - weights + 8 * 5 * rows, dealt["bytes_inside_nodes"]);
  EXPECT_DOUBLE_EQ(dealt["exchange_seconds"].get<double>(),
                   4 * rows / dealt["assumptions"]["inside_node_bytes_per_second"].get<double>());
  EXPECT_EQ(without["exchange_seconds"], 0);
}

TEST_F(SmallExpertPlan, AdviceKeepsToWhatTheRunAllows) {
  for (const Json& row : with(4)["compared"].get<std::vector<Json>>())
    EXPECT_THAT(row["shard_size"].get<std::string>(), testing::AnyOf("4", "8"));
  EXPECT_EQ(with(4, "--shard-size auto")["shard_size"], "4");
  EXPECT_EQ(with(1)["recommended"]["expert_parallel"], 8);
  EXPECT_EQ(with(1, "--reproducible")["recommended"]["expert_parallel"], 1);
}

}  // namespace
}  // namespace weft::test
