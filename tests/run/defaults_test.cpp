// What a newcomer's command line does.

#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Defaults : public WithRefusals<> {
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
  EXPECT_THAT(log_of("--lr-scheduler inverse_sqrt --stop-min-lr 1e-9"), HasSubstr("has no end"));
  EXPECT_THAT(log_of("--lr-scheduler inverse_sqrt --stop-min-lr 1e-3"), Not(HasSubstr("has no end")));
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

TEST_F(Defaults, TheHelpNamesNoDefaultRate) {
  EXPECT_THAT(succeed("train --help lr").output, AllOf(HasSubstr("The peak rate"), Not(HasSubstr("[0.25]"))));
}

TEST_F(Defaults, ATrialResumesOnlyFromAFolderThatItNames) {
  const std::string trial =
      "train data --arch gpt2 --decoder-layers 1 --decoder-embed-dim 12 --tokens-per-sample 8 "
      "--batch-size 1 --lr 0.01 --cpu --threads 1 --disable-validation --max-update ";
  succeed(trial + "1 --no-save");
  succeed(trial + "1");
  expect_refused(trial + "2 --no-save", "in spite of --no-save");
  EXPECT_THAT(succeed(trial + "2 --no-save --save-dir checkpoints").output, HasSubstr("resuming from"));
}

TEST_F(Defaults, ARunOfFairseqIsNotBegunAgain) {
  fs::create_directory(dir_ / "theirs");
  write_file(dir_ / "theirs/checkpoint_last.pt", "");
  expect_refused(training("theirs", "--max-update 1"), "theirs/checkpoint_last.pt is fairseq's");

  succeed(training("ours", "--max-update 1"));
  write_file(dir_ / "ours/checkpoint_last.pt", "");
  succeed(training("ours", "--max-update 2"));
}

TEST_F(Defaults, AnUpdateHasTheTokensThatWereAskedFor) {
  const std::string command = training("run", "--max-update 1 --disable-validation --batch-size 12 ");
  expect_refused(command + "--tokens-per-update 384", "an update would have 256");
  succeed(command + "--tokens-per-update 384 --required-batch-size-multiple 1");
  EXPECT_EQ(metrics("run", "update").at(0)["wpb"], 384);
  EXPECT_THAT(succeed(command + "--no-save --save-dir none").output, HasSubstr("--batch-size 12 is rounded down to 8"));
}

TEST_F(Defaults, JsonLinesAreKnownByTheirNameWithAnyTokenizer) {
  write_file(dir_ / "rows.JSONL", "{\"text\": \"a b\"}\n{\"text\": \"c\"}\n");
  write_file(dir_ / "rows.txt", "a b\nc\n");
  for (const std::string bpe : {"none", "bytes"}) {
    succeed(fmt::format("prep --bpe {0} --trainpref rows.JSONL --destdir {0}.json", bpe));
    succeed(fmt::format("prep --bpe {0} --trainpref rows.txt --destdir {0}.text", bpe));
    EXPECT_TRUE(read_file(dir_ / (bpe + ".json") / "train.h5") == read_file(dir_ / (bpe + ".text") / "train.h5"))
        << bpe;
  }
}

TEST_F(Defaults, HeldOutTextIsNotSweptIntoTraining) {
  fs::create_directory(dir_ / "corpus");
  for (const char* name : {"train.txt", "valid.txt"}) fs::copy(dir_ / name, dir_ / "corpus" / name);
  expect_refused("prep --destdir new --trainpref corpus --validpref ./corpus/valid.txt", "is held out as valid");
  expect_refused("prep --destdir new --trainpref corpus/*.txt --testpref corpus/v*", "is held out as test");
  succeed("prep --destdir new --trainpref corpus/train.txt --validpref corpus/valid.txt,corpus/train.txt,valid.txt");
  EXPECT_THAT(files_in("new"), testing::Contains("valid2.h5"));

  fs::create_directory(dir_ / "ids");
  for (const char* name : {"train.bin", "dev.bin"}) write_file(dir_ / "ids" / name, std::string("\1\0\2\0", 4));
  succeed("prep --from ids --vocab-size 3 --destdir converted");
  EXPECT_THAT(files_in("converted"), ElementsAre("train.h5", "valid.h5"));
}

TEST_F(Defaults, InputThatCannotBeReadIsNotTakenForItsEnd) {
  succeed(training("run", "--max-update 1"));
  Words command{"sh", "-c", R"(exec "$@" <data)", "sh"};
  for (const std::string& word : weft_command("generate --cpu --path run/checkpoint_last.h5")) command.push_back(word);
  const Outcome outcome = Process(command, launch()).finish();
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.errors, HasSubstr("cannot read standard input"));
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
