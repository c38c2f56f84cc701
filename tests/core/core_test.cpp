#include "core/activity.hpp"
#include "core/file.hpp"
#include "core/hash.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Text, FormatsNumbersForPeople) {
  EXPECT_EQ(format_count(124439808), "124,439,808");
  EXPECT_EQ(format_count(-999), "-999");
  EXPECT_EQ(count_of(1, "rank"), "1 rank");
  EXPECT_EQ(count_of(1024, "micro-batch"), "1,024 micro-batches");
  EXPECT_EQ(format_bytes(1536), "1.50 KiB");
  EXPECT_EQ(format_bytes(int64_t{300} << 30), "300 GiB");
  EXPECT_EQ(format_duration(3847), "1:04:07");
}

TEST(Text, SplitKeepsEmptyPieces) {
  EXPECT_THAT(split("a,,b,", ','), ElementsAre("a", "", "b", ""));
  EXPECT_EQ(trim(" \ta b\r\n"), "a b");
}

// Data order, start weights and checksums rest on these values, which are SplitMix64's and XXH3's published ones.
TEST(Hash, ValuesAreFixed) {
  EXPECT_EQ(keyed_random(0, 0), 0xE220A8397B1DCDAFULL);
  EXPECT_EQ(keyed_random(0, 1), 0x6E789E6AA1B965F4ULL);
  EXPECT_EQ(hash_bytes(""), 0x2D06800538D394C2ULL);
}

TEST(Numbers, CheckedCastRefusesToWrap) {
  EXPECT_EQ(checked_cast<int>(int64_t{7}), 7);
  EXPECT_THROW(checked_cast<int>(int64_t{1} << 31), Error);
}

TEST(File, ErrorsNameTheFile) {
  const test::TempDir dir;
  EXPECT_THAT(test::input_error_of([&] { read_file(dir / "absent"); }), HasSubstr("absent"));
  test::write_file(dir / "short", "abc");
  EXPECT_EQ(read_file(dir / "short"), "abc");
  std::array<std::byte, 4> bytes{};
  EXPECT_THAT(test::input_error_of([&] { File(dir / "short", File::Mode::read).read_at(0, bytes); }),
              HasSubstr("short is truncated"));
}

TEST(Activity, ScopesNest) {
  {
    const activity::InPhase forward(Phase::forward);
    {
      const activity::InPhase gather(Phase::gather);
      const activity::Waiting waiting;
      EXPECT_EQ(activity::snapshot().phase, Phase::gather);
      EXPECT_TRUE(activity::snapshot().waiting);
    }
    EXPECT_EQ(activity::snapshot().phase, Phase::forward);
    EXPECT_FALSE(activity::snapshot().waiting);
  }
  const activity::InPhase validate(Phase::validate);
  const activity::InPhase forward(Phase::forward);
  EXPECT_EQ(activity::snapshot().phase, Phase::validate);
}

}  // namespace
}  // namespace weft
