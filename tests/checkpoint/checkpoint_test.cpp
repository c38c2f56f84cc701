#include <random>

#include "checkpoint/checksum.hpp"
#include "checkpoint/folder/lease.hpp"
#include "checkpoint/folder/retention.hpp"
#include "core/activity.hpp"
#include "core/text.hpp"
#include "interop/safetensors.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Checksum, IsTheSameInAnyPiecesAndSeesEveryChange) {
  const Parameter parameter{"a"};
  std::mt19937 random(1);
  std::vector<float> values(1000);
  for (float& value : values) value = static_cast<float>(random());
  const uint64_t whole = checksum(values, parameter, 0);
  for (int trial = 0; trial < 100; ++trial) {
    const auto cut = static_cast<int64_t>(1 + random() % 999);
    EXPECT_EQ(
        checksum(std::span(values).first(cut), parameter, 0) + checksum(std::span(values).subspan(cut), parameter, cut),
        whole);
    std::vector<float> changed = values;
    std::swap(changed[0], changed[cut]);
    EXPECT_NE(checksum(changed, parameter, 0), whole);
    changed = values;
    changed[cut] = std::bit_cast<float>(std::bit_cast<uint32_t>(changed[cut]) ^ 1U << trial % 32);
    EXPECT_NE(checksum(changed, parameter, 0), whole);
  }
  EXPECT_NE(checksum(values, {"b"}, 0), whole);
}

TEST(Slicing, EveryElementHasOneOwnerInEachGroup) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 50; ++trial) {
    ParameterTable parameters;
    for (int unit = 0; unit < 3; ++unit) {
      parameters.add_unit("unit");
      for (int i = 0; i < 3; ++i) {
        const auto size = static_cast<int64_t>(1 + random() % 700);
        parameters.add({{"a", {size}}, {"b", {size}}});
      }
    }
    const Layout layout({static_cast<int>(1 + random() % 5), static_cast<int>(1 + random() % 5)});
    for (int group = 0; group < layout.groups(); ++group) {
      std::vector<int64_t> covered(parameters.parameters().size());
      for (int64_t rank = layout.ranks_of(group).begin; rank < layout.ranks_of(group).end; ++rank) {
        const Slicing slicing(parameters, layout, static_cast<int>(rank));
        for (const Piece& piece : slicing.pieces()) {
          ASSERT_EQ(piece.first, covered[piece.parameter]);
          covered[piece.parameter] += piece.local.size();
        }
        ASSERT_EQ(slicing.slice(1).begin % kSumBlock, 0);
      }
      for (size_t i = 0; i < covered.size(); ++i) ASSERT_EQ(covered[i], parameters.parameters()[i].elements.size());
    }
  }
}

// Each team's members must meet it in the same units and the same order, with segments of the same place and size.
TEST(Slicing, TheOwnersOfASegmentAgreeOnIt) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 50; ++trial) {
    ParameterTable parameters;
    for (int unit = 0; unit < 4; ++unit) {
      parameters.add_unit("unit");
      parameters.add({{"a", {static_cast<int64_t>(1 + random() % (unit % 2 == 0 ? 1000 : 100'000))}}});
    }
    std::vector<int> sizes(2 + random() % 3);
    for (int& size : sizes) size = 1 + static_cast<int>(random() % 9);
    const Layout layout(sizes);
    for (int rank = 0; rank < layout.ranks(); ++rank) {
      const Slicing slicing(parameters, layout, rank);
      ASSERT_EQ(slicing.teams(), Slicing(parameters, layout, 0).teams());
      for (int unit = 0; unit < slicing.units(); ++unit) {
        const int64_t size = parameters.units()[unit].size;
        ASSERT_LT(slicing.padded_size(unit), size + slicing.group_size() * kUnitAlignment);
        const int64_t shift = slicing.slice(unit).begin - slicing.local(unit).begin;
        std::vector<std::tuple<Team, int64_t, int64_t>> found;
        std::vector<std::tuple<Team, int64_t, int64_t>> expected;
        for (const auto& [local, team] : slicing.segments(unit))
          found.emplace_back(slicing.own_team(team), local.begin + shift, local.end + shift);
        for (const auto& [blocks, owners] : layout.segments(size / kUnitAlignment)) {
          if (std::ranges::count(owners, rank) > 0)
            expected.emplace_back(owners, blocks.begin * kUnitAlignment, blocks.end * kUnitAlignment);
        }
        ASSERT_EQ(found, expected);
      }
    }
  }
}

TEST(Checksum, TellsWhatIsNotFinite) {
  using Limits = std::numeric_limits<float>;
  EXPECT_TRUE(all_finite(std::array{0.0F, -Limits::max(), Limits::max(), Limits::denorm_min()}));
  for (const float bad : {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()})
    EXPECT_FALSE(all_finite(std::array{1.0F, bad, 1.0F}));
}

TEST(Retention, LeavesOtherFilesAndThoseFromBeforeAReset) {
  RetentionFacts facts{.soundness = {INT64_MAX}};
  const auto add = [&](const char* name, int64_t epoch, int64_t updates) {
    facts.newest.lineage.advance(1, 0);
    facts.newest.epoch = epoch;
    facts.newest.updates = updates;
    ++facts.newest.work;
    facts.files.push_back({name, facts.newest});
  };
  add("checkpoint_3_20.h5", 3, 20);
  add("checkpoint_9_90.h5", 9, 90);
  add("checkpoint_1_2_mine.h5", 1, 2);
  add("checkpoint_1_3.h5", 1, 4);
  for (const int64_t update : {5, 10, 15}) add(update_name(1, update).c_str(), 1, update);
  add("checkpoint1.h5", 1, 17);
  add("checkpoint_2_20.h5", 2, 20);
  const FolderChanges changes =
      decide_retention({.keep_interval_updates = 1, .keep_interval_updates_pattern = 15}, facts);
  EXPECT_THAT(changes.remove, ElementsAre("checkpoint_1_5.h5", "checkpoint_1_10.h5"));
  EXPECT_THAT(changes.set_aside, testing::IsEmpty());
}

TEST(Retention, RanksScoresByTheirOwnMetricWhateverTheFlagsSay) {
  RetentionFacts facts{.newest = {.metric = "bleu", .maximizes = true}, .soundness = {INT64_MAX}};
  for (const double score : {30, 20, 10}) {
    facts.newest.lineage.advance(1, 0);
    facts.newest.work = ++facts.newest.updates;
    facts.newest.score = score;
    facts.files.push_back({scored_name("bleu", score, facts.newest.updates), facts.newest});
  }
  facts.files.push_back({kLastCheckpoint, facts.newest});
  const FolderChanges changes = decide_retention({.keep_best_checkpoints = 2}, facts);
  EXPECT_THAT(changes.remove, ElementsAre("checkpoint.best_bleu_10.000_3.h5"));
  ASSERT_EQ(changes.link.size(), 1);
  EXPECT_EQ(changes.link[0].from, "checkpoint.best_bleu_30.000_1.h5");
}

TEST(Retention, SetsAsideASaveWithoutLineageThatIsFurtherAhead) {
  const auto old_save = [](int64_t saved_at, int64_t work) {
    return SaveRecord{.lineage = {{1, saved_at}}, .has_lineage = false, .work = work, .updates = work, .epoch = 1};
  };
  RetentionFacts facts{.files = {{update_name(1, 30), old_save(1, 30)}, {kLastCheckpoint, old_save(2, 20)}},
                       .newest = old_save(2, 30),
                       .new_names = {update_name(1, 30), kLastCheckpoint}};
  facts.newest.lineage.advance(2, 0);
  facts.newest.has_lineage = true;
  facts.newest.work_without_lineage = 20;
  EXPECT_THAT(decide_retention({}, facts).set_aside, ElementsAre("checkpoint_1_30.h5"));
}

TEST(Spikes, StayOpenUntilTheLossIsBackAndShowInASlowRiseAndAfterEachOther) {
  Trend trend;
  Spikes spikes;
  int64_t update = 0;
  const auto train = [&](int updates, double loss, double growth = 1) {
    for (int i = 0; i < updates; ++i, loss *= growth) {
      trend.add(loss);
      spikes.follow(++update, loss, trend);
    }
    return spikes.open.size();
  };
  EXPECT_EQ(train(50, 2), 0);
  spikes.add(51, 2);
  EXPECT_EQ(train(300, 3), 1);
  EXPECT_EQ(spikes.open[0].since, 51);
  EXPECT_EQ(train(300, 9), 2);
  EXPECT_EQ(train(50, 3), 1);
  EXPECT_EQ(train(50, 2), 0);
  EXPECT_EQ(train(150, 2, 1.002), 1);
  EXPECT_EQ(train(5000, 3, 1.002), Spikes::kMost);
}

TEST(Lease, OfAnotherHostHoldsWhileItIsRefreshed) {
  const test::TempDir dir;
  const Path file = dir / "weft.lease";
  test::write_file(file, "node-b 77 1 elsewhere\n");
  {
    const std::jthread holder([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms))
        fs::last_write_time(file, fs::file_time_type::clock::now());
    });
    EXPECT_THAT(test::input_error_of([&] { const Lease lease(dir.path(), 20s); }), HasSubstr("process 77 on node-b"));
  }
  const Stopwatch watch;
  Lease lease(dir.path(), 1s);
  EXPECT_GT(watch.seconds(), 0.3);
  lease.renew();
  EXPECT_EQ(Lease::live_holder(dir.path()).value().pid, getpid());
}

TEST(Lease, IsRefreshedAndNoticesATakeover) {
  const test::TempDir dir;
  const Path file = dir / "weft.lease";
  {
    Lease lease(dir.path(), 3s);
    const auto claimed = fs::last_write_time(file);
    for (const Stopwatch watch; fs::last_write_time(file) == claimed;) ASSERT_LT(watch.seconds(), 20);
    const test::TempDir other;
    test::write_file(other / "claim", "node-b 77 1 elsewhere\n");
    fs::rename(other / "claim", file);
    const std::jthread rival([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) fs::last_write_time(file, fs::file_time_type::clock::now());
    });
    EXPECT_THAT(test::input_error_of([&] { lease.renew(); }), HasSubstr("in use by another job"));
  }
  EXPECT_TRUE(fs::exists(file));
}

TEST(Lease, OfAnEarlierLaunchOfTheSameScriptIsFreeAtOnce) {
  const test::TempDir dir;
  Lease::succeed_earlier_launches("script", 2);
  const Lease lease(dir.path(), 1h);
  const std::string claim = read_file(dir / "weft.lease");
  ASSERT_THAT(claim, testing::EndsWith(" script 2\n"));
  const auto takes_over_from = [&](const std::string& starter) {
    // Process 1 is alive, and is no rank.
    std::vector<std::string> words = split(claim, ' ');
    const std::string status = read_file("/proc/1/stat");
    const std::string started = split(status.substr(status.rfind(')') + 2), ' ').at(19);
    test::write_file(dir / "weft.lease",
                     fmt::format("b 1 {} {} {} {} {}\n", started, words[3], words[4], words[5], starter));
    try {
      const Lease next(dir.path(), 1h);
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  EXPECT_TRUE(takes_over_from("script 1"));
  EXPECT_FALSE(takes_over_from("script 3"));
  EXPECT_FALSE(takes_over_from("other 1"));
  Lease::succeed_earlier_launches("", 0);
}

TEST(Lease, FromAnotherHostHoldsOnlyItsOwnFolder) {
  const test::TempDir dir;
  test::write_file(dir / "weft.lease", "node-b 77 1 elsewhere 1 abc\n");
  EXPECT_FALSE(Lease::live_holder(dir.path()));
  const Lease lease(dir.path(), 1h);
}

class SafetensorsTest : public testing::Test {
 protected:
  Path file(const std::string& header, const std::string& data, uint64_t length = 0) const {
    length = length == 0 ? header.size() : length;
    test::write_file(dir_ / "x.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
    return dir_ / "x.safetensors";
  }
  static std::string error_of(const Path& path) {
    return test::input_error_of([&] { const Safetensors opened(path); });
  }

  test::TempDir dir_;
};

TEST_F(SafetensorsTest, WidensSixteenBitTypes) {
  const Safetensors tensors(file(R"({"h":{"dtype":"F16","shape":[2],"data_offsets":[0,4]},"__metadata__":{"a":"b"},)"
                                 R"("b":{"dtype":"BF16","shape":[1],"data_offsets":[4,6]}})",
                                 std::string("\x00\x3C\x00\xC1\x20\x40", 6)));
  float value = 0;
  tensors.read("h", 1, std::span(&value, 1));
  EXPECT_EQ(value, -2.5F);
  tensors.read("b", 0, std::span(&value, 1));
  EXPECT_EQ(value, 2.5F);
}

TEST_F(SafetensorsTest, RefusesFilesThatLie) {
  EXPECT_THAT(error_of(file("{}", "", uint64_t{1} << 60)), HasSubstr("not a safetensors file"));
  EXPECT_THAT(error_of(file("{}", "", 5000)), HasSubstr("truncated"));
  EXPECT_THAT(error_of(file(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", "1234")),
              HasSubstr("truncated"));
  EXPECT_THAT(error_of(file(R"({"a":{"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]}})", "1234")),
              HasSubstr("shape"));
  EXPECT_THAT(error_of(file("[1]", "")), HasSubstr("header"));
}

}  // namespace
}  // namespace weft
