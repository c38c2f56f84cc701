#include "restart/decision.hpp"

#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "core/text.hpp"
#include "health/recorder.hpp"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Kind = Incident::Kind;
using Step = Decision::Step;

std::string logged(const std::string& text) {
  return "2026-01-02 03:04:05 | INFO | weft | " + text + "\n";
}

std::string trained_to(int64_t update) {
  return logged(fmt::format("{} 1, on 6 ranks", kLaunchBegins)) + logged(fmt::format("{} 0", kTrainingBegins)) +
         logged(fmt::format("saved checkpoint_last.h5 in run (update {}, 1 MiB, 0.01 s at 9 MB/s)", update));
}

std::string killed(const std::string& host) {
  return "mpirun noticed that process rank 3 with PID 0 on node " + host + " exited on signal 9 (Killed).\n";
}

std::string report(const Incident& incident) {
  return kIncidentMark + line_of(incident);
}

std::string silent(const std::string& host, const std::string& witness) {
  return report({.kind = Kind::stuck_rank, .ranks = {5}, .hosts = {host}, .update = 12, .witness = witness});
}

// A job script on host a, with two ranks on each of a, b and c.
class Restart : public testing::Test {
 protected:
  Decision fail(const std::string& output, const std::string& answering = "a,b,c", int exit_code = 1) {
    std::string text = output;
    for (const std::string& host : split(answering, ',')) text += fmt::format("{0}{1} {1}\n", kAnswerMark, host);
    std::istringstream lines(text);
    launch_.log = LaunchLog::read(lines);
    launch_.exit_code = exit_code;
    launch_.time += 1;
    Decision decision = decide_restart(launch_);
    const bool goes_on = decision.step == Step::start_again;
    launch_.state = ScriptState::parse(goes_on ? decision.state.text() : fmt::format("job{}", launch_.time));
    if (decision.incident) launch_.earlier.push_back(*decision.incident);
    return decision;
  }

  Decision be_refused() { return fail(logged(fmt::format("{} 2", kEndsInOrder)), "a,b,c", 2); }

  static std::string outcome(const Decision& decision) {
    if (decision.step == Step::end) return "end";
    if (decision.step == Step::requeue) return "requeue without " + join(decision.exclude, ",");
    std::vector<std::string> names;
    names.reserve(decision.hosts.size());
    for (const HostRanks& host : decision.hosts) names.push_back(host.name);
    return "on " + join(names, ",");
  }

  FailedLaunch launch_{.state = {.script = "job"}, .hosts = parse_hosts("a,b,c", "2(x3)"), .own_host = "a"};
};

TEST_F(Restart, EachLauncherNamesTheHostOfADeadRank) {
  for (const std::string& words :
       {killed("b"), std::string("prterun noticed that process rank 3 with PID 77 on node b exited on\nsignal 9.\n"),
        std::string("=   PID 77 RUNNING AT b.example.org\n=   EXIT CODE: 9\n=   PID 78 RUNNING AT c\n"),
        std::string("srun: error: c: task 4: Exited with exit code 1\nsrun: error: b: task 3: Killed\n"
                    "srun: error: a: tasks 0-1: Killed\n"),
        report({.cause = "rank 0 (a): MPI_Test failed"}) + killed("b")}) {
    launch_.state = {.script = "job"};
    launch_.earlier.clear();
    const Decision decision = fail(words + trained_to(10));
    EXPECT_EQ(outcome(decision), "on a,c") << words;
    EXPECT_EQ(decision.incident->kind, Kind::dead_rank);
    EXPECT_EQ(decision.incident->action, "started again without b");
    EXPECT_EQ(decision.state.first_ranks, 6);
  }
}

TEST_F(Restart, RanksThatTheLauncherHasKilledAreNotBlamed) {
  const Decision decision = fail(silent("c", "a") + "srun: error: b: task 2: Killed\n" + trained_to(10));
  EXPECT_EQ(outcome(decision), "on a,b");
  EXPECT_EQ(decision.incident->kind, Kind::stuck_rank);
  EXPECT_EQ(decision.incident->update, 12);
}

TEST_F(Restart, ACutLinkIsBlamedOnTheHostThatDoesNotAnswerOrThatAllSidesShare) {
  EXPECT_EQ(outcome(fail(silent("c", "a") + silent("b", "c") + trained_to(10))), "on a,b");
  const Decision decision = fail(silent("a", "b") + trained_to(20), "a,c");
  EXPECT_EQ(outcome(decision), "on a,c");
  EXPECT_EQ(decision.incident->kind, Kind::lost_host);
  EXPECT_THAT(fail(silent("a", "c") + silent("c", "a") + trained_to(30)).incident->hosts, ElementsAre("a", "c"));
}

TEST_F(Restart, AScriptThatReachesNoOtherHostBlamesItsOwn) {
  launch_.may_requeue = true;
  EXPECT_EQ(outcome(fail(silent("c", "a") + trained_to(10), "a")), "requeue without a");
}

TEST_F(Restart, AHostIsKnownByItsOwnNameToo) {
  launch_.hosts = parse_hosts("localhost,10.0.0.2", "1,1");
  const std::string answers = fmt::format("{0}localhost a\n{0}10.0.0.2 b\n", kAnswerMark);
  EXPECT_EQ(outcome(fail(silent("b", "a") + trained_to(10) + answers)), "on localhost");
}

TEST_F(Restart, AHostComesBackAfterOneIncidentButNotAfterTwo) {
  EXPECT_EQ(outcome(fail(killed("b") + trained_to(10))), "on a,c");
  EXPECT_EQ(outcome(fail(killed("c") + trained_to(20))), "on a,b");
  EXPECT_EQ(outcome(fail(killed("b") + trained_to(30))), "on a,c");
  EXPECT_EQ(outcome(fail(killed("a") + trained_to(40))), "on c");
  EXPECT_EQ(outcome(be_refused()), "on b,c");
  EXPECT_EQ(outcome(be_refused()), "on a,b,c");
}

TEST_F(Restart, ARunThatDoesNotFitTheRestIsRequeuedAndIsOneIncident) {
  launch_.may_requeue = true;
  const Incident first = *fail(killed("b") + trained_to(10)).incident;
  const Decision decision = be_refused();
  EXPECT_EQ(outcome(decision), "requeue without b");
  EXPECT_EQ(decision.incident->id, first.id);
  EXPECT_GT(decision.incident->revision, first.revision);
  EXPECT_THAT(decision.incident->action, HasSubstr("does not fit"));
}

TEST_F(Restart, AHostThatComputesWronglyIsNeverUsedAgain) {
  EXPECT_EQ(outcome(fail(report({.kind = Kind::wrong_computation, .hosts = {"b"}}) + trained_to(10))), "on a,c");
  EXPECT_EQ(outcome(be_refused()), "end");
}

TEST_F(Restart, ARunOverSlowLinksKeepsItsReplicas) {
  launch_.needs_all_ranks = true;
  EXPECT_EQ(outcome(fail(killed("b") + trained_to(10))), "on a,b,c");
  EXPECT_EQ(outcome(fail(trained_to(20), "a,b")), "end");
}

TEST_F(Restart, WhatIsNoFaultOfTheClusterEndsTheChain) {
  launch_.may_requeue = true;
  for (const Decision& decision :
       {fail(trained_to(10) + logged(fmt::format("{} 1", kEndsInOrder))), fail(trained_to(10), "a,b,c", 2)}) {
    EXPECT_EQ(outcome(decision), "end");
    EXPECT_FALSE(decision.incident);
  }
  EXPECT_EQ(outcome(fail(report({.kind = Kind::bad_data}) + trained_to(10))), "end");
  EXPECT_THAT(fail("").incident->action, HasSubstr("had not begun"));
  fail(killed("b") + trained_to(10));
  EXPECT_EQ(outcome(fail(trained_to(20), "a,b,c", 2)), "end");  // on fewer hosts, but it had fitted them
  launch_.saves = false;
  EXPECT_EQ(outcome(fail(killed("b") + trained_to(10))), "end");
}

TEST_F(Restart, AFailureAfterTheWarningGoesToTheNextJob) {
  launch_.may_requeue = launch_.time_is_up = true;
  EXPECT_EQ(outcome(fail(killed("b") + trained_to(10))), "requeue without b");
}

TEST_F(Restart, TextThatTheLogQuotesIsNoEvidence) {
  std::string text = killed("b") + trained_to(10) + logged("saved a (update 5, b) in run (update 20, 1 MiB)");
  for (const std::string& quoted : {killed("c"), report({.kind = Kind::bad_data}), std::string(kAnswerMark) + "b c",
                                    logged(fmt::format("{} 1", kEndsInOrder)), logged("saved x (update 99, 1 MiB)")})
    text += logged("example hypothesis: " + quoted);
  const Decision decision = fail(text);
  ASSERT_EQ(outcome(decision), "on a,c");
  EXPECT_EQ(decision.incident->saved_update, 20);
}

TEST_F(Restart, OnlyTheStartOfAnEndlessLineIsRead) {
  const std::string endless = std::string(limits::kLaunchLineBytes, '.') + killed("c");
  EXPECT_EQ(outcome(fail(endless + killed("b") + endless + trained_to(10))), "on a,c");
}

TEST_F(Restart, TheStateOfALargeJobFitsAVariable) {
  std::vector<std::string> names;
  names.reserve(256);
  for (int host = 0; host < 256; ++host) names.push_back(fmt::format("gpu-{:03}.rack.cluster.example.org", host));
  launch_.hosts = parse_hosts(join(names, ","), "8(x256)");
  names.resize(32);  // the rest are behind a switch that has failed
  launch_.own_host = names[0];
  for (int failure = 1; failure <= 9; ++failure) {
    launch_.state.left_out.clear();
    const Decision decision = fail(trained_to(failure), join(names, ","));
    ASSERT_EQ(decision.hosts.size(), names.size());
    EXPECT_LT(decision.state.text().size(), 128'000);
  }
}

TEST_F(Restart, ACheckpointInDoubtIsNoProgress) {
  launch_.restart_limit = 1;
  fail(killed("b") + trained_to(10));
  const std::string flip = report({.kind = Kind::changed_state, .hosts = {"c"}, .sound_update = 10});
  EXPECT_THAT(fail(flip + trained_to(50)).incident->action, HasSubstr("2 failures with no progress"));
}

// Over restarts and requeues alike, a chain ends exactly when the limit is passed, and never uses a silent host.
TEST_F(Restart, AnyHistoryKeepsToTheLimit) {
  std::mt19937 random(23);
  for (int history = 0; history < 30; ++history) {
    launch_.restart_limit = static_cast<int>(random() % 4);
    launch_.may_requeue = true;
    launch_.hosts = history % 2 == 0 ? parse_hosts("a,b,c", "2(x3)") : parse_hosts("a", "2");
    int64_t saved = 0;
    for (int failures = 1;; ++failures) {
      if (random() % 3 == 0) {
        saved += 10;
        failures = 1;
      }
      const bool loses_c = random() % 4 == 0;
      const std::string victim = launch_.hosts[random() % launch_.hosts.size()].name;
      const Decision decision = fail(killed(victim) + trained_to(saved), loses_c ? "a,b" : "a,b,c");
      ASSERT_EQ(decision.step == Step::end, failures > launch_.restart_limit) << history;
      if (decision.step == Step::end) break;
      for (const HostRanks& host : decision.hosts) ASSERT_FALSE(loses_c && host.name == "c");
    }
  }
}

TEST(ParseHosts, ReadsSlurmsCounts) {
  std::vector<int> ranks;
  for (const HostRanks& host : parse_hosts("a,b,c", "4(x2),1")) ranks.push_back(host.ranks);
  EXPECT_THAT(ranks, ElementsAre(4, 4, 1));
  EXPECT_THAT(parse_hosts("", ""), IsEmpty());
  for (const char* wrong : {"4", "4(x4)", "4,x"}) EXPECT_THROW(parse_hosts("a,b", wrong), InputError) << wrong;
}

}  // namespace
}  // namespace weft
