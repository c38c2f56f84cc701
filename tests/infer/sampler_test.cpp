#include "infer/sampler.hpp"

#include <cmath>

#include "core/hash.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

void expect_shares(const SamplingOptions& options, const std::vector<double>& expected) {
  const std::vector<float> logits{std::log(0.1F), -INFINITY, std::log(0.6F), std::log(0.3F)};
  std::vector<double> shares(logits.size());
  for (uint64_t draw = 0; draw < 20'000; ++draw)
    shares.at(choose_token(logits, options, keyed_random(1, draw))) += 1 / 2e4;
  EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(0.012), expected));
  EXPECT_EQ(shares[1], 0);
}

TEST(Sampler, DrawsFromTheRightDistribution) {
  expect_shares({}, {0, 0, 1, 0});
  expect_shares({.sampling = true}, {0.1, 0, 0.6, 0.3});
  expect_shares({.sampling = true, .temperature = 0.5}, {1 / 46.0, 0, 36 / 46.0, 9 / 46.0});
  expect_shares({.sampling = true, .top_k = 2}, {0, 0, 2 / 3.0, 1 / 3.0});
  expect_shares({.sampling = true, .top_p = 0.7}, {0, 0, 2 / 3.0, 1 / 3.0});
  expect_shares({.sampling = true, .top_p = 0.5}, {0, 0, 1, 0});
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  EXPECT_THROW(choose_token(std::vector{1.0F, NAN}, {}, 0), Error);
}

}  // namespace
}  // namespace weft
