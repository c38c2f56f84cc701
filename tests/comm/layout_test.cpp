#include "comm/layout.hpp"

#include <random>

#include "support/files.hpp"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Layout, ParsesEveryFormOfShardSize) {
  EXPECT_THAT(Layout::parse("node", {4, 2}).group_sizes(), ElementsAre(4, 2));
  EXPECT_THAT(Layout::parse("world", {4, 2}).group_sizes(), ElementsAre(6));
  EXPECT_EQ(Layout::parse("2", {4, 2}).name(), "3x2");
  EXPECT_EQ(Layout::parse("1, 5", {4, 2}).name(), "1+5");
}

TEST(Layout, RefusesSizesThatDoNotFit) {
  for (const char* bad : {"4", "0", "-2", "1,2", "two", "2x3", ""}) {
    EXPECT_THAT(test::input_error_of([&] { Layout::parse(bad, {6}); }), HasSubstr("--shard-size")) << bad;
  }
  EXPECT_THAT(test::input_error_of([] { Layout::parse("auto", {6}); }), HasSubstr("only for train and plan"));
}

TEST(Layout, EverySegmentHasOneOwnerInEachGroup) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int> sizes(1 + random() % 4);
    for (int& size : sizes) size = 1 + static_cast<int>(random() % 9);
    const Layout layout(sizes);
    int64_t covered = 0;
    for (const Range segment : layout.segments()) {
      ASSERT_EQ(segment.begin, covered);
      covered = segment.end;
      std::vector<int> owners(sizes.size());
      for (int seat = 0; seat < layout.ranks(); ++seat) {
        const Range common = layout.slice(seat).intersect(segment);
        ASSERT_TRUE(common.empty() || common == segment);
        owners[layout.group_of(seat)] += common.empty() ? 0 : 1;
      }
      ASSERT_THAT(owners, testing::Each(1));
    }
    ASSERT_EQ(covered, layout.parts());
  }
}

}  // namespace
}  // namespace weft
