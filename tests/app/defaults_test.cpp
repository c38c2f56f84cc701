// What a newcomer's command line does.

#include "program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Defaults : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }
};

TEST_F(Defaults, TrainingNeedsARateAndAPlanDoesNot) {
  const std::string flags = "data --arch gpt2 --decoder-layers 1 --tokens-per-sample 8 --batch-size 1 --max-update 1";
  const Outcome outcome = run("train " + flags);
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("--lr")));
  succeed("plan " + flags);
}

TEST_F(Defaults, AJobThatWasGivenGpusDoesNotFallBackToCpus) {
  if (fs::exists("/dev/nvidiactl") || succeed("--version").output.find("emulator") != std::string::npos)
    GTEST_SKIP() << "needs a machine without a GPU";
  const std::string command = training("run", "--max-update 1 --no-save --device auto");
  for (const char* grant : {"SLURM_GPUS_ON_NODE=2", "SLURM_JOB_GPUS=0", "CUDA_VISIBLE_DEVICES=GPU-1f"}) {
    environment_ = {"PBS_JOBID=7.server", grant};
    const Outcome outcome = run(command, "1x2");
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(), ElementsAre(AllOf(HasSubstr(grant), HasSubstr("--device cpu"))));
  }
  succeed(command + " --device cpu");
  for (const char* none : {"SLURM_GPUS_ON_NODE=0", "CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=NoDevFiles"}) {
    environment_ = {"PBS_JOBID=7.server", none};
    succeed(command);
  }
}

// An epoch has five updates. The rate is below the limit at first, and again from update 49.
TEST_F(Defaults, TheLeastRateEndsNoWarmUpAndEveryEndIsNamed) {
  const std::string flags = "--batches-per-update 20 --lr-scheduler inverse_sqrt --warmup-updates 12 --min-lr 0.005 ";
  EXPECT_THAT(succeed(training("run", flags + "--max-update 99 --max-epoch 2")).output,
              AllOf(HasSubstr("reached its --max-epoch"), HasSubstr("done at update 10,")));
  EXPECT_THAT(succeed(training("run", flags + "--max-update 99")).output,
              AllOf(HasSubstr("reached its --stop-min-lr"), HasSubstr("done at update 50,")));
}

TEST_F(Defaults, ARunWithNoEndSaysSoWithTheDiskThatItFills) {
  const auto log_of = [&](const std::string& more) {
    return run(training("run", "--stop-time-hours 1e-9 " + more)).output;
  };
  EXPECT_THAT(log_of(""), ContainsRegex("has no end.* fill about [0-9.]+ [KMGTP]iB of disk in a day"));
  EXPECT_THAT(log_of("--keep-last-epochs 2"), AllOf(HasSubstr("has no end"), Not(HasSubstr("of disk"))));
  EXPECT_THAT(log_of("--max-epoch 9"), Not(HasSubstr("has no end")));
}

TEST_F(Defaults, IdleRanksAreNamed) {
  const auto log_of = [&](int batches) {
    return succeed(training("run", fmt::format("--max-update 1 --no-save --batches-per-update {}", batches)), "1x3")
        .output;
  };
  EXPECT_THAT(log_of(1), HasSubstr("leaves ranks 1 to 2 idle."));
  EXPECT_THAT(log_of(5), HasSubstr("leaves rank 2 idle for one of 2 rounds"));
  EXPECT_THAT(log_of(6), Not(HasSubstr("idle")));
}

// Lone commands cannot collide in a session folder that they do not make. Here a file stands in its way.
TEST_F(Defaults, ALoneCommandNeedsNoSessionFolder) {
  write_file(dir_ / "taken", "");
  Words command{"env", "OMPI_MCA_orte_tmpdir_base=" + (dir_ / "taken").string()};
  for (const std::string& word : weft_command(training("run", "--max-update 1"))) command.push_back(word);
  const Outcome outcome = Process(command, launch()).finish();
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
}

}  // namespace
}  // namespace weft::test
