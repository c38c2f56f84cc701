#include "telemetry/account.hpp"

#include "support/files.hpp"
#include "telemetry/report/page.hpp"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::vector<double> losses(const Account& account) {
  std::vector<double> seconds(account.incidents.size());
  std::ranges::transform(account.incidents, seconds.begin(), &Account::Entry::lost_seconds);
  return seconds;
}

Incident end_of(const std::string& launch, double time) {
  return {.time = time, .id = fatal_id(launch), .launch = launch};
}

// The first launch is ready at 1010, saves at 1100 with 80 s of updates, and dies at 1150.
const Launch kFirst{.id = "a.1", .began = 1000, .resumed = {1010, 0, 0}};

Launch going_on(const std::string& id, double began) {
  return {.id = id,
          .began = began,
          .resumed = {began + 10, 80, 80},
          .ended = Milestone{began + 140, 200, 200},
          .resumed_save_time = 1100};
}

TEST(Account, TheGapOfARestartIsHeldAndLostButTheQueueIsNot) {
  const Account restarted = account_of({{kFirst, going_on("a.2", 1160)}, {end_of("a.1", 1150)}}, {});
  EXPECT_EQ(restarted.held_seconds, 300);
  EXPECT_EQ(restarted.useful_seconds, 200);
  EXPECT_THAT(losses(restarted), ElementsAre(50 + 10 + 10));
  EXPECT_THAT(restarted.summary(), HasSubstr("2 launches and 1 incident. The launches took 5:00, of which 66.7%"));

  const Account requeued = account_of({{kFirst, going_on("b.1", 9000)}, {end_of("a.1", 1150)}}, {});
  EXPECT_EQ(requeued.held_seconds, 290);
  EXPECT_THAT(losses(requeued), ElementsAre(50 + 10));
}

TEST(Account, NoSecondIsLostTwice) {
  Launch second = going_on("a.2", 1160);
  second.ended.reset();
  // The third launch fails before it is ready.
  const Account account = account_of(
      {{kFirst, second, going_on("a.4", 1230)}, {end_of("a.1", 1150), end_of("a.2", 1200), end_of("a.3", 1215)}}, {});
  EXPECT_THAT(losses(account), ElementsAre(70, 45, 25));
  EXPECT_EQ(account.held_seconds, 370);
  EXPECT_EQ(account.useful_seconds, 200);
}

TEST(Account, ARewindLosesWhatItGoesBackOnAndPassingOverNothing) {
  Launch again = going_on("c", 1150);
  again.began = kFirst.began;  // the same process
  const Incident passed{.kind = Incident::Kind::bad_data, .time = 1120, .id = "x", .launch = "a.1"};
  const Incident rewound{.kind = Incident::Kind::bad_data, .time = 1150, .id = "y", .launch = "a.1"};
  const Account account = account_of({{kFirst, again}, {passed, rewound}}, {});
  EXPECT_THAT(losses(account), ElementsAre(0, 60));
  EXPECT_EQ(account.held_seconds, 290);
}

TEST(Account, ALaunchThatHasNotEndedCountsUpToItsLastSoundSave) {
  const std::vector<Milestone> saves{{1100, 80, 80}, {1050, 35, 35}};
  const Account running = account_of({{kFirst}, {}}, saves);
  EXPECT_EQ(running.useful_share(), 0.8);

  Incident fault = end_of("a.1", 1150);
  EXPECT_THAT(losses(account_of({{kFirst}, {fault}}, saves)), ElementsAre(50));
  fault.sound_update = 79;
  const Account doubted = account_of({{kFirst}, {fault}}, saves);
  EXPECT_THAT(losses(doubted), ElementsAre(100));
  EXPECT_EQ(doubted.useful_seconds, 35);
  EXPECT_FALSE(account_of({{}, {fault}}, saves).useful_share());
}

TEST(Account, TextStaysTextAndAnyNumberIsShown) {
  Incident incident = end_of("a.1", 1e300);
  incident.hosts = {"<script>x"};
  incident.cause = "a\n\x1b[2Jb & <img>";
  const Account account = account_of({{kFirst}, {incident}}, {});
  EXPECT_EQ(Account::cells(account.incidents.at(0)).back(), "a  [2Jb & <img>");
  EXPECT_THAT(report::page_of({{"<i>run", {}}}, {account}),
              AllOf(HasSubstr("&#60;script&#62;x"), Not(HasSubstr("<script")), Not(HasSubstr("<img")),
                    Not(HasSubstr("<i>run"))));
}

}  // namespace
}  // namespace weft
