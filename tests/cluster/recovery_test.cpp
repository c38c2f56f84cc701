// The job scripts start again after failures, on three test hosts.

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "cluster.hpp"
#include "core/activity.hpp"
#include "core/text.hpp"
#include "health/incident.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Kind = Incident::Kind;

class Recovery : public ClusterTest {
 protected:
  std::string host_names() const override { return "a b c"; }

  // The script runs on host a.
  void start(const std::string& script, const std::string& flags, const std::string& placement = "") {
    if (!fs::exists(dir_ / kDeck)) write_deck(0);
    const Words run = Words{kDeck} + words("--save-interval-updates 5 --keep-interval-updates 2 " + flags);
    if (script == "mpirun") {
      job_.emplace(
          on("a") + Words{job_script("mpirun.sh"), "--host", placement.empty() ? "a:2,b:2,c:2" : placement} + run,
          launch());
    } else if (script == "pbs") {
      write_file(dir_ / "pbs/nodes", "a b c");
      write_file(dir_ / "pbs/flatuid", "");
      const Words options = words("-l select=3:ncpus=2:mpiprocs=2 -l walltime=9:00:00 --");
      ASSERT_EQ(execute(on("a") + Words{job_script("pbs.sh")} + options + run).output, "1.s\n");
      job_.emplace(on("a") + words("pbs_mom 1.s"), launch());
    } else {
      const Words options = words("sbatch --wait --output=log " + (placement.empty() ? "-N3" : placement));
      job_.emplace(tool("slurm.sh") + options + Words{"--ntasks-per-node=2", job_script(script + ".sh")} + run,
                   launch());
    }
  }

  std::string log() const {
    std::ostringstream text;
    for (const char* name : {"log", "pbs/1.s/log"}) {
      if (fs::exists(dir_ / name)) text << read_file(dir_ / name);
    }
    std::string lines;
    for (const std::string& line : split(text.str() + job_->output(), '\n')) {
      if (line.find("train_inner") == line.npos && line.find("| saved ") == line.npos) lines += line + "\n";
    }
    return lines;
  }

  void await(const std::function<bool()>& condition) {
    for (const Stopwatch watch; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (watch.seconds() > 400 || !is_alive(job_->pid())) throw Error("the job did not get there:\n{}", log());
    }
  }

  Record record() const { return read_record(dir_ / kRun); }

  // Of the last launch, or 0.
  int64_t last_update() const {
    std::ifstream file(dir_ / kRun / "metrics.jsonl");
    int64_t update = 0;
    const std::string start = R"({"kind":"update","num_updates":)";
    for (std::string line; std::getline(file, line) && !file.eof();) {
      if (line.starts_with(R"({"kind":"start")")) update = 0;
      if (line.starts_with(start)) update = std::stoll(line.substr(start.size()));
    }
    return update;
  }

  // Waits until that launch, counted from 1, has done so many updates.
  weft::Launch await_updates(size_t number, int64_t updates) {
    await([&] { return record().launches.size() >= number; });
    weft::Launch launch = record().launches.at(number - 1);
    await([&] { return last_update() >= launch.resumed.update + updates; });
    return launch;
  }

  // The next launch is the last that the run needs.
  void let_run_end() const { write_deck(last_update() + 60); }

  void expect_the_unbroken_runs_hash() {
    EXPECT_EQ(job_->finish(600).exit_code, 0) << log();
    EXPECT_EQ(final_hash(kRun), hash_of_unbroken_run());
  }

  static constexpr const char* kRun = "checkpoints";
  static constexpr int64_t kUpdatesToSave = 11;  // the second save waits for the first
  std::optional<Process> job_;
};

// The parameter is the script.
class RecoveryUnder : public Recovery, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    Recovery::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (GetParam() == "pbs") set_up_pbs();
    if (GetParam().starts_with("slurm")) start_slurm();
  }

  void inflict(const std::string& fault, const std::string& host) const {
    if (fault == "cut" || fault == "vanish") {
      hosts({fault, host});
    } else if (const pid_t rank = ranks_on(host).at(0); fault == "flip") {
      const Outcome outcome = execute({source_dir() / "tests/faults/flip_bit.py", std::to_string(rank)});
      ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
    } else {
      kill(rank, fault == "kill" ? SIGKILL : SIGSTOP);
    }
  }
};

// tests/soak.sh gives every script all five faults.
TEST_P(RecoveryUnder, FaultsLeaveTheUnbrokenRunsHash) {
  struct Fault {
    std::string how;
    std::string host;
    Kind kind;
    Words next_hosts;
  };
  std::vector<Fault> faults{{"kill", "a", Kind::dead_rank, {"b", "c"}},
                            {"stop", "b", Kind::stuck_rank, {"a", "c"}},
                            {"cut", "c", Kind::lost_host, {"a", "b"}},
                            {"flip", "b", Kind::changed_state, {"a", "c"}},
                            {"vanish", "c", Kind::lost_host, {"a"}}};
  const bool soaks = !environment("WEFT_SOAK_RECOVERY").empty();
  if (!soaks) faults.resize(GetParam() == "mpirun" ? 4 : 1);
  environment_.emplace_back("WEFT_RESTARTS=1");  // enough, since there is progress between
  start(GetParam(), soaks ? "--heartbeat-timeout 20" : "--heartbeat-timeout 10");

  await_updates(1, kUpdatesToSave);
  size_t launches = 1;
  for (const Fault& fault : faults) {
    if (launches == faults.size()) let_run_end();
    const std::vector<pid_t> ranks = ranks_on(fault.host);
    const Stopwatch watch;
    inflict(fault.how, fault.host);
    await([&] { return record().launches.size() > launches; });
    await([&] { return last_update() > 0; });
    fmt::print("{}: {:.1f} s from `{} {}` to the next update\n", GetParam(), watch.seconds(), fault.how, fault.host);
    EXPECT_EQ(record().launches.at(launches).hosts, fault.next_hosts) << log();
    expect_all_gone(ranks);
    if (fault.how == "cut") hosts({"mend", fault.host});
    if (++launches <= faults.size()) await_updates(launches, kUpdatesToSave);
  }
  expect_the_unbroken_runs_hash();

  const Record known = record();
  ASSERT_EQ(known.incidents.size(), faults.size()) << known.lines();
  for (size_t i = 0; i < faults.size(); ++i) {
    const Incident& incident = known.incidents[i];
    EXPECT_EQ(incident.kind, faults[i].kind) << line_of(incident);
    EXPECT_THAT(incident.hosts, ElementsAre(faults[i].host));
    EXPECT_THAT(incident.action, AllOf(HasSubstr("started again without"), HasSubstr(" " + faults[i].host)));
    EXPECT_EQ(incident.launch, known.launches.at(i).id);
    EXPECT_EQ(known.launches.at(i + 1).allocated_hosts, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(Script, RecoveryUnder, testing::Values("mpirun", "slurm-srun", "slurm-mpirun", "pbs"),
                         [](const auto& script) {
                           return script.param.substr(script.param.find('-') + 1) +
                                  (script.param.starts_with("slurm") ? "_in_slurm" : "");
                         });

class Requeuing : public RecoveryUnder {};

// The groups do not divide the ranks that are left.
TEST_P(Requeuing, ARunThatDoesNotFitTheRestGetsANewJob) {
  const bool is_pbs = GetParam() == "pbs";
  start(GetParam(), is_pbs ? "--shard-size 3" : "--shard-size 4", "-N2");
  ASSERT_EQ(await_updates(1, kUpdatesToSave).hosts.at(1), "b");
  let_run_end();
  inflict("kill", "b");
  if (is_pbs) {
    EXPECT_THAT(job_->finish().output, HasSubstr("2.s is the next job"));
    job_.emplace(on("a") + words("pbs_mom 2.s"), launch());
  }
  expect_the_unbroken_runs_hash();
  const Record known = record();
  ASSERT_EQ(known.incidents.size(), 1) << known.lines();
  EXPECT_THAT(known.incidents[0].action, HasSubstr("requeued, since the run does not fit"));
  EXPECT_EQ(known.launches.at(1).hosts, is_pbs ? (Words{"a", "b", "c"}) : (Words{"a", "c"})) << log();
}

INSTANTIATE_TEST_SUITE_P(Script, Requeuing, testing::Values("slurm-srun", "slurm-mpirun", "pbs"),
                         [](const auto& script) { return script.param.substr(script.param.find('-') + 1); });

// This interval affords an audit of every fourth save. The rank on c is wrong from update 5, so 5 to 7 are saved wrong.
TEST_F(Recovery, AHostThatAnAuditNamesIsDroppedAndItsWorkIsDoneAgain) {
  write_deck(10);
  environment_.emplace_back("WEFT_PROGRAM=" WEFT_FAULTY_PROGRAM);
  environment_.emplace_back("WEFT_FAULT=2 backward 5 1009 6");
  start("mpirun", "--audit-interval 40 --save-interval-updates 1", "a:1,b:1,c:1");
  expect_the_unbroken_runs_hash();
  const Record known = record();
  ASSERT_EQ(known.incidents.size(), 1) << log();
  EXPECT_EQ(known.incidents[0].kind, Kind::wrong_computation);
  EXPECT_EQ(known.incidents[0].update, 8);
  EXPECT_EQ(known.incidents[0].action, "started again without c");
  EXPECT_THAT(known.launches.at(1).hosts, ElementsAre("a", "b"));
  EXPECT_EQ(known.launches.at(1).resumed.update, 4) << log();
}

TEST_F(Recovery, AHostIsTakenBackIfContextGroupsDoNotDivideTheRest) {
  start("mpirun", "--shard-size world --context-parallel 2 --save-interval-updates 0", "a:1,b:1");
  await_updates(1, 1);
  write_deck(2);
  kill(ranks_on("b").at(0), SIGKILL);
  ASSERT_EQ(job_->finish(600).exit_code, 0) << log();
  EXPECT_THAT(log(), HasSubstr("--context-parallel 2 does not divide"));
  ASSERT_EQ(record().incidents.size(), 1);
  EXPECT_EQ(record().incidents[0].action, "started again on all hosts");
}

// No checkpoint holds the size of an update yet, and by default it follows from the ranks.
TEST_F(Recovery, ARunThatFailsBeforeItsFirstSaveStaysTheSameRun) {
  const auto write_default_deck = [&](int64_t updates) {
    write_deck(updates);
    std::string deck = read_file(dir_ / kDeck);
    const std::string line = "batches-per-update = 17\n";
    write_file(dir_ / kDeck, deck.erase(deck.find(line), line.size()));
  };
  write_default_deck(0);
  start("mpirun", "--save-interval-updates 0", "a:1,b:2");
  await_updates(1, 1);
  write_default_deck(5);
  kill(ranks_on("b").at(0), SIGKILL);
  ASSERT_EQ(job_->finish().exit_code, 0) << log();
  EXPECT_THAT(record().launches.at(1).hosts, ElementsAre("a"));
  execute({weft_program(), "train", "--input", kDeck, "--save-dir", "unbroken", "--update-freq", "3"});
  EXPECT_EQ(final_hash(kRun), final_hash("unbroken"));
}

TEST_F(Recovery, PrivateFoldersGetTheRecordAndTheTimeLimitCountsFromTheFirstLaunch) {
  start("mpirun", fmt::format("--save-dir {} --stop-time-hours 0.007", (local() / "run").string()), "a:1,b:1");
  await([&] { return fs::exists(disk_of("b") / "run/checkpoint_last.h5"); });
  kill(ranks_on("a").at(0), SIGKILL);
  EXPECT_EQ(job_->finish().exit_code, 75) << log();
  const Record known = read_record(disk_of("b") / "run");
  ASSERT_EQ(known.incidents.size(), 1) << log();
  EXPECT_EQ(known.incidents[0].action, "started again without a");
  const weft::Launch& second = known.launches.at(1);
  EXPECT_GT(second.resumed.update, 0);
  EXPECT_LT(second.ended->time - second.began, 0.007 * 3600);
}

TEST_F(Recovery, FailuresWithNoProgressEndTheChain) {
  environment_.emplace_back("WEFT_RESTARTS=1");
  start("mpirun", "--save-interval-updates 0", "a:1");
  for (const size_t number : {1, 2}) {
    await_updates(number, 1);
    kill(ranks_on("a").at(0), SIGKILL);
  }
  EXPECT_THAT(job_->finish().exit_code, Not(testing::AnyOf(0, 2, 75)));
  EXPECT_THAT(record().incidents.at(1).action, HasSubstr("not started again: 2 failures with no progress"));
}

TEST_F(Recovery, DivergenceAndABadLimitAreNotTriedAgain) {
  start("mpirun", "--lr 1e15 --clip-norm 0", "a:1,b:1");
  EXPECT_EQ(job_->finish().exit_code, 1) << log();
  EXPECT_EQ(record().launches.size(), 1) << log();

  environment_.emplace_back("WEFT_RESTARTS=many");
  start("mpirun", "", "a:1,b:1");
  const Outcome outcome = job_->finish();
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("WEFT_RESTARTS is 'many'")));
}

TEST_F(Recovery, TheNextLaunchRecordsAnEndThatNobodyCouldTellOf) {
  write_deck(0);
  job_.emplace(Words{weft_program(), "train", "--input", kDeck}, launch());
  await_updates(1, 2);
  kill(job_->pid(), SIGKILL);
  job_->finish();
  write_deck(1);
  for (int again = 0; again < 2; ++again) EXPECT_EQ(execute({weft_program(), "train", "--input", kDeck}).exit_code, 0);
  const Record known = record();
  ASSERT_EQ(known.incidents.size(), 1);
  EXPECT_EQ(known.incidents[0].launch, known.launches.at(0).id);
  EXPECT_LT(known.incidents[0].time, known.launches.at(1).began);
}

}  // namespace
}  // namespace weft::test
