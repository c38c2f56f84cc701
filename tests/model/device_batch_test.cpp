#include "model/device_batch.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace weft {
namespace {

// The ids need none, one, two, three and four of the radix sort's passes.
TEST(BatchStage, SortsPlacesByIdAndKeepsEqualIdsInOrder) {
  constexpr int32_t kTokens = 3000;
  const auto device = open_cpu_device(1);
  Arena arena(*device);
  BatchStage stage(*device, arena, {.limits = {kTokens, 1, kTokens}}, 0);
  for (const int32_t largest : {0, 1023, 1024, 1 << 20, INT32_MAX}) {
    std::mt19937 random(largest);
    MicroBatch batch{.offsets = {0, kTokens}};
    batch.inputs = {largest};
    while (batch.tokens() < kTokens) {
      const int32_t earlier = batch.inputs[random() % batch.inputs.size()];
      batch.inputs.push_back(random() % 2 == 0 ? earlier : static_cast<int32_t>(random() % (largest + 1U)));
    }
    batch.targets = batch.inputs;
    batch.dropout_keys.resize(kTokens);

    std::vector<int32_t> expected(kTokens);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(expected, {}, [&](int32_t place) { return std::pair(batch.inputs[place], place); });
    const auto* order = stage.put(batch, Mode::train).target.input_order.as<int32_t>();
    EXPECT_EQ(std::vector(order, order + kTokens), expected) << largest;
  }
}

}  // namespace
}  // namespace weft
