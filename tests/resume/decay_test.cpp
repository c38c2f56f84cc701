// Under wsd: branching a decay off a run, and extending one.

#include <map>

#include "core/text.hpp"
#include "support/refusal.hpp"
#include "support/saving.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

// Every third update is kept.
class Decay : public WithRefusals<SavingTest> {
 protected:
  static std::string wsd(const std::string& save_dir, int last, int decay, const std::string& more = "") {
    return to_update(last, save_dir,
                     fmt::format("--lr-scheduler wsd --warmup-updates 2 --decay-updates {} {}", decay, more));
  }

  std::map<std::string, std::string> contents_of(const std::string& folder) const {
    std::map<std::string, std::string> contents;
    for (const std::string& name : files_in(folder)) contents[name] = read_file(dir_ / folder / name);
    return contents;
  }
};

TEST_F(Decay, ABranchIsTheRunThatWasPlannedSoAndLeavesItsTrunkAlone) {
  succeed(wsd("trunk", 12, 3));
  const auto trunk = contents_of("trunk");
  const std::string floor = "--min-lr 0.002 ";
  succeed(wsd("planned", 10, 4, floor));
  EXPECT_THAT(column(metrics("planned", "update"), "lr"),
              Pointwise(DoubleEq(), {0.005, 0.01, 0.01, 0.01, 0.01, 0.01, 0.008, 0.006, 0.004, 0.002}));

  const std::string branch = wsd("branch", 10, 4, floor + "--restore-file trunk/checkpoint_1_6.h5");
  succeed(branch, "1+2");
  EXPECT_EQ(final_hash("branch"), final_hash("planned"));
  EXPECT_TRUE(contents_of("trunk") == trunk);

  // As a requeued job would, from inside the decay.
  std::filesystem::remove(dir_ / "branch/checkpoint_last.h5");
  succeed(branch);
  EXPECT_THAT(column(metrics("branch", "update"), "num_updates"), ElementsAre(7, 8, 9, 10, 10));
  EXPECT_EQ(final_hash("branch"), final_hash("planned"));
}

TEST_F(Decay, ARunIsExtendedUpToItsLastUpdateAtTheFullRate) {
  succeed(wsd("planned", 12, 4));
  succeed(wsd("held", 4, 0));
  succeed(wsd("held", 12, 4));
  EXPECT_EQ(final_hash("held"), final_hash("planned"));

  // Update 6 is the first of this decay, and update 9 the first of the planned one. Both have the full rate.
  succeed(wsd("short", 8, 3));
  std::filesystem::create_directory(dir_ / "stopped");
  std::filesystem::copy(dir_ / "short/checkpoint_1_6.h5", dir_ / "stopped");
  succeed(wsd("stopped", 12, 4));
  EXPECT_EQ(final_hash("stopped"), final_hash("planned"));
  succeed(wsd("back", 8, 3, "--restore-file planned/checkpoint_1_6.h5"));
  EXPECT_EQ(final_hash("back"), final_hash("short"));
}

TEST_F(Decay, OneThatWouldMoveAfterItHasBegunIsRefusedWithItsCures) {
  succeed(wsd("run", 8, 4));
  const std::string last = read_file(dir_ / "run/checkpoint_last.h5");
  for (const std::string& command : {wsd("run", 12, 4), wsd("run", 12, 0), wsd("run", 12, 8), wsd("run", 7, 2)}) {
    EXPECT_THAT(refusal(command), AllOf(HasSubstr("give --max-update 8 --decay-updates 4"),
                                        HasSubstr("--restore-file run/checkpoint_1_3.h5")));
  }
  EXPECT_THAT(refusal(wsd("branch", 12, 4, "--restore-file run/checkpoint_1_6.h5")),
              HasSubstr("a checkpoint of update 5 or before"));
  EXPECT_TRUE(read_file(dir_ / "run/checkpoint_last.h5") == last);
  succeed(wsd("run", 8, 4));

  succeed(wsd("run", 10, 1, "--reset-lr-scheduler"));
  EXPECT_EQ(metrics("run", "update").at(8)["lr"], 0.01);
  EXPECT_THAT(succeed(wsd("run", 12, 4, "--reset-lr-scheduler")).output, HasSubstr("the decay may move"));
  succeed(wsd("run", 4, 1, "--reset-optimizer"));
}

TEST_F(Decay, OneThatWouldBeginBeforeItsCheckpointIsRefused) {
  succeed(to_update(6));
  EXPECT_THAT(refusal(wsd("run", 8, 4)), HasSubstr("To decay from here, give --max-update 10"));
  succeed(wsd("run", 10, 4));
}

TEST_F(Decay, ARunThatEndsBeforeItSaysSoAtItsStartAndItsEnd) {
  const auto warnings = [](const Outcome& outcome) {
    Words found = split(outcome.output, '\n');
    std::erase_if(found, [](const std::string& line) { return line.find("wsd's decay") == std::string::npos; });
    return found;
  };
  const std::string flags = "--max-epoch 2 --batch-size 16 --save-interval-updates 0 ";
  const Outcome early = succeed(wsd("early", 1000, 4, flags));
  const auto updates = static_cast<int>(metrics("early", "update").size());
  const auto is_warning = HasSubstr(fmt::format("--max-epoch ends the run at update {},", updates));
  EXPECT_THAT(warnings(early), ElementsAre(is_warning, is_warning));
  EXPECT_THAT(warnings(succeed(wsd("whole", updates, 2, flags))), ElementsAre());
}

}  // namespace
}  // namespace weft::test
