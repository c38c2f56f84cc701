// Signals, kills, and ranks that stop.

#include <csignal>
#include <random>
#include <thread>

#include "core/activity.hpp"
#include "support/program.hpp"
#include "support/sanitizers.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kRun =
    "--reproducible --batches-per-update 6 --log-interval 1 --no-epoch-checkpoints --save-interval 9999 ";

class Failures : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }

  static std::string endless(const std::string& more = "") {
    return training("run", kRun + ("--disable-validation " + more));
  }

  // The run goes on for three more updates, and ends as an unbroken one does.
  void expect_no_lost_work() {
    const auto stopped_at = static_cast<int64_t>(metrics("run", "end").back()["num_updates"]);
    const std::string last = fmt::format("--max-update {}", stopped_at + 3);
    succeed(endless(last));
    EXPECT_EQ(metrics("run", "update").size(), stopped_at + 3) << "an update was done twice";
    succeed(training("unbroken", kRun + last));
    EXPECT_EQ(final_hash("run"), final_hash("unbroken"));
  }
};

class Signals : public Failures, public testing::WithParamInterface<std::pair<int, int>> {};

TEST_P(Signals, ToOneRankMakeAllSaveTheSameUpdate) {
  const auto [number, rank] = GetParam();
  Process job(weft_command(endless(), "1+2"), launch());
  job.wait_for_output("num_updates=3,");
  kill(rank < 0 ? job.pid() : job.rank(rank), number);
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, 75) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr(rank < 0 ? "stopped by SIGUSR1" : fmt::format("on rank {}", rank)));
  expect_no_lost_work();
}

INSTANTIATE_TEST_SUITE_P(Each, Signals,
                         testing::Values(std::pair(SIGUSR1, 2), std::pair(SIGTERM, 0), std::pair(SIGINT, 1),
                                         std::pair(SIGUSR1, -1)));

TEST_F(Failures, TheTimeLimitSavesAndStops) {
  EXPECT_EQ(run(endless("--stop-time-hours 0.0005"), "1x2").exit_code, 75);
  expect_no_lost_work();
}

// An update here is the whole of a long epoch.
TEST_F(Failures, ALongUpdateIsDropped) {
  write_file(dir_ / "long.txt", sample_text(100'000, 1));
  fs::remove(dir_ / "data" / "train.h5");
  succeed("prep --trainpref long.txt --srcdict data/dict.txt --destdir long");
  fs::rename(dir_ / "long" / "train.h5", dir_ / "data" / "train.h5");
  Process job(weft_command(endless("--batches-per-update 1000000"), "1+2"), launch());
  job.wait_for_output("micro-batches an epoch");
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  kill(job.rank(1), SIGUSR1);
  EXPECT_EQ(job.finish().exit_code, 75);
  EXPECT_EQ(metrics("run", "end").at(0)["num_updates"], 0);
  expect_no_lost_work();
}

TEST_F(Failures, AValidationThatASignalCutShortIsDoneOnResuming) {
  write_file(dir_ / "long.txt", sample_text(30'000, 1));
  succeed("prep --validpref long.txt --srcdict data/dict.txt --destdir long");
  fs::rename(dir_ / "long" / "valid.h5", dir_ / "data" / "valid.h5");
  const std::string command = training("run", kRun + std::string("--max-update 2"));
  Process job(weft_command(command, "1x2"), launch());
  job.wait_for_output("num_updates=2,");
  kill(job.rank(1), SIGUSR1);
  EXPECT_EQ(job.finish().exit_code, 75);
  EXPECT_THAT(metrics("run", "valid"), testing::IsEmpty());
  succeed(command + " --batch-size-valid 200");
  EXPECT_THAT(column(metrics("run", "valid"), "num_updates"), ElementsAre(2));
  EXPECT_TRUE(fs::exists(dir_ / "run" / "checkpoint_best.h5"));
}

TEST_F(Failures, ADeadRankEndsTheJob) {
  Process job(weft_command(endless(), "2x2"), launch());
  job.wait_for_output("num_updates=3,");
  const std::vector<pid_t> ranks = job.descendants();
  kill(job.rank(2), SIGKILL);
  const Outcome outcome = job.finish(30);
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, HasSubstr("rank 2"));
  expect_all_gone(ranks);
}

TEST_F(Failures, ARankThatRunsOutOfMemoryEndsTheJobWithTheCause) {
  if (device_flags() != "--device cpu" || is_sanitized()) GTEST_SKIP() << "limits the address space";
  const std::string arguments = endless("--decoder-embed-dim 2048 --decoder-attention-heads 16 --decoder-layers 20");
  Words command = weft_command({{dir_.path(), arguments}, {dir_.path(), arguments}});
  command.insert(std::ranges::find(command, ":") + 5, {"prlimit", "--as=2000000000"});
  const Outcome outcome = Process(command, launch()).finish();
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(outcome.messages(), ElementsAre(AllOf(HasSubstr("rank 1"), HasSubstr("memory"))));
}

class StoppedRank : public Failures, public testing::WithParamInterface<int> {};

TEST_P(StoppedRank, IsNamedAndTheJobEnds) {
  Process job(weft_command(endless("--heartbeat-timeout 3 --save-interval-updates 2 --keep-interval-updates 1"), "2x2"),
              launch());
  job.wait_for_output("(update 4,");  // by when all ranks know of the first save
  const std::vector<pid_t> ranks = job.descendants();
  kill(job.rank(GetParam()), SIGSTOP);
  const Outcome outcome = job.finish(3 + 10);
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(outcome.messages(), ElementsAre(testing::ContainsRegex(
                                      fmt::format(R"(rank {} \(.+\) has been silent for 3 s, last in )", GetParam()))));
  EXPECT_THAT(outcome.errors, HasSubstr("The last checkpoint is run/checkpoint_last.h5"));
  expect_all_gone(ranks);
}

INSTANTIATE_TEST_SUITE_P(Rank, StoppedRank, testing::Values(0, 3));

// Rank 1 runs with tests/support/save_faults.cpp, whose faults begin when a file appears.
class Faults : public Failures {
 protected:
  void SetUp() override {
    if (is_sanitized()) GTEST_SKIP() << "AddressSanitizer must be the first library to load";
    Failures::SetUp();
  }

  Outcome run_until(const std::string& fault, const std::string& flags, bool reproducible = true) {
    Words command = weft_command({{dir_.path(), endless(flags)}, {dir_.path(), endless(flags)}});
    if (!reproducible) std::erase(command, "--reproducible");
    fs::copy(fs::read_symlink("/proc/self/exe").parent_path() / "libweft_test_faults.so", dir_.path());
    command.insert(std::ranges::find(command, ":") + 5, {"env", "LD_PRELOAD=./libweft_test_faults.so"});
    Process job(command, launch());
    job.wait_for_output("num_updates=3,");
    write_file(dir_ / fault, "");
    return job.finish(60);
  }
};

TEST_F(Faults, ARankStuckReadingDataIsNamed) {
  const Outcome outcome = run_until("stall-reads", "--heartbeat-timeout 3");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(),
              ElementsAre(AllOf(HasSubstr("rank 1 ("), HasSubstr("no progress for 3 s, in data, update "))));
}

// Sooner or later it sends eight rows to the other rank's experts, and that is the size at which it stops.
TEST_F(Faults, ARankStoppedAsItSendsTokensToExpertsIsNamed) {
  const Outcome outcome = run_until("stop-in-exchange",
                                    "--arch mixtral --decoder-kv-heads 1 --activation-dropout 0 --active-experts 1 "
                                    "--batch-size 1 --expert-parallel 2 "
                                    "--heartbeat-timeout 3",
                                    false);
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(testing::ContainsRegex(R"(rank 1 \(.+\) has been silent for 3 s)")));
}

TEST_F(Faults, ReplicasThatDriftAreStopped) {
  const Outcome outcome = run_until("miscalculate", "--shard-size 1 --hash-interval 5");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("drifted")));
  EXPECT_EQ(metrics("run", "update").size() % 5, 0);
  EXPECT_THAT(files_in("run"), ElementsAre("incidents.jsonl", "metrics.jsonl"));
}

// The other rank never calls MPI_Init.
TEST_F(Failures, TheWatchdogCoversTheStartOfMpi) {
  Words command = weft_command({{dir_.path(), endless("--heartbeat-timeout 2")}});
  command.insert(command.end(), {":", "-np", "1", "sleep", "100"});
  const Outcome outcome = Process(command, launch()).finish(30);
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("start-up of MPI")));
}

// Rank 0 does all the work, in one micro-batch, and rank 1 only waits. The model grows until that outlasts the
// time-out.
TEST_F(Failures, TheWatchdogLetsLongWorkRun) {
  write_file(dir_ / "slow.sh", "#!/bin/sh\nsleep 3\n");
  fs::permissions(dir_ / "slow.sh", fs::perms::owner_all);
  succeed("prep --trainpref train.txt --validpref train.txt --destdir long");
  const auto job = [&](const std::string& save_dir, int layers, const std::string& more) {
    succeed(fmt::format("train long --arch transformer_lm_gpt --decoder-layers {} --decoder-embed-dim 96 "
                        "--decoder-ffn-embed-dim 96 "
                        "--tokens-per-sample 4096 --batch-size 1 --batches-per-update 1 --max-update 1 --threads 1 "
                        "--lr 0.001 --checkpoint-activations --heartbeat-timeout 2 --save-dir {} {} {}",
                        layers, save_dir, more, device_flags()),
            "2x1");
    return metrics(save_dir, "update").at(0)["seconds"];
  };
  int layers = 4;
  while (job(std::to_string(layers), layers, "") < 3) layers *= 2;
  job("copied", 1, "--after-save ./slow.sh");
}

TEST_F(Failures, TheWatchdogLetsALongValidationRun) {
  for (int lines = 20'000;; lines *= 2) {
    const std::string name = std::to_string(lines);
    write_file(dir_ / "long.txt", sample_text(lines, 1));
    succeed("prep --trainpref train.txt --validpref long.txt --destdir " + name);
    std::string command = training(name + "/run", "--max-update 1 --heartbeat-timeout 2");
    const Stopwatch watch;
    succeed(command.replace(command.find("data"), 4, name), "1x2");
    if (watch.seconds() > 4.5) return;
  }
}

// Rank 1 is held for two thirds of its time, in turns too short for the watchdog.
TEST_F(Failures, ASlowRankIsNamed) {
  Process job(weft_command(endless("--decoder-embed-dim 256 --batch-size 16 --batches-per-update 3"), "3x1"), launch());
  job.wait_for_output("num_updates=1,");
  const pid_t slow = job.rank(1);
  job.wait_until([&] {
    kill(slow, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    kill(slow, SIGCONT);
    return job.output().find("has been the slowest") != std::string::npos;
  });
  EXPECT_THAT(job.output(), testing::ContainsRegex(R"(rank 1 \(.+\) has been the slowest)"));
}

size_t count_of(const std::string& text, const std::string& word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

// The N of "(update N" in the last line that has the phrase; 0 if none has.
int64_t update_in_last(const std::string& log, const std::string& phrase) {
  const size_t at = log.find("(update ", log.rfind(phrase));
  return at == std::string::npos ? 0 : std::stoll(log.substr(at + 8));
}

// tests/soak.sh runs this with WEFT_SOAK_KILLS=1000. Every other kill waits until a save is under way.
TEST_F(Failures, KillsAtAnyMomentLoseNothing) {
  const int kills = std::stoi(environment("WEFT_SOAK_KILLS", "8"));
  std::mt19937 random(std::stoi(environment("WEFT_SOAK_SEED", "1")));
  const Words layouts{"1x2", "2x1", "1x3", "1+2", "2x2", "3+2"};
  const std::string flags =
      std::string(kRun) + "--decoder-embed-dim 96 --save-interval-updates 2 --keep-interval-updates 2 ";
  const auto is_saving = [&] {
    std::error_code ignored;
    return std::ranges::any_of(fs::directory_iterator(dir_ / "run", ignored), [](const fs::directory_entry& entry) {
      return entry.path().string().ends_with("-0.tmp");
    });
  };
  int kills_in_saves = 0;
  int64_t saved = 0;
  for (int kill_number = 0; kill_number < kills; ++kill_number) {
    const std::string& layout = layouts[random() % layouts.size()];
    Process job(weft_command(training("run", flags), layout), launch());
    job.wait_for_output("mesh:");
    const pid_t victim = job.rank(static_cast<int>(random() % layout_arguments(layout).ranks));
    const auto updates = 1 + random() % 5;
    if (kill_number % 8 != 7) {  // those fall in start-up, while the checkpoint is loaded
      job.wait_until([&] { return count_of(job.output(), "train_inner") >= updates; });
    }
    if (kill_number % 2 == 0) job.wait_until(is_saving);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 15'000));
    kills_in_saves += is_saving() ? 1 : 0;
    kill(victim, SIGKILL);
    const Outcome outcome = job.finish(30);
    EXPECT_THAT(outcome.errors, Not(HasSubstr("damaged")));
    EXPECT_THAT(outcome.output, Not(HasSubstr("training waits for each save")));
    // Any rollback would end with the same hash, so check that none goes behind a finished save.
    if (outcome.output.find("micro-batches an epoch") != std::string::npos) {
      EXPECT_GE(update_in_last(outcome.output, "resuming from"), saved);
    }
    saved = std::max(saved, update_in_last(outcome.output, "| saved "));
  }
  const std::vector<double> numbers = column(metrics("run", "update"), "num_updates");
  const std::string last = fmt::format("--max-update {}", std::ranges::max(numbers) + 3);
  EXPECT_THAT(succeed(training("run", flags + last), "1+2").output, HasSubstr("resuming from"));
  succeed(training("unbroken", flags + last + " --save-interval-updates 0"));
  EXPECT_EQ(final_hash("run"), final_hash("unbroken"));
  EXPECT_GT(kills_in_saves, 0);
  EXPECT_GT(saved, 0);
  EXPECT_THAT(files_in("run"), Not(testing::Contains(testing::EndsWith(".tmp"))));
  fmt::print("{} kills, {} of them inside a save; both runs end at {} with {}\n", kills, kills_in_saves, last,
             final_hash("run"));
}

}  // namespace
}  // namespace weft::test
