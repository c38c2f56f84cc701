// Saving, keeping and resuming.

#include <sys/file.h>

#include <csignal>

#include "support/saving.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Checkpoints = SavingTest;

TEST_F(Checkpoints, HaveFairseqsNamesAndAreKeptAsAsked) {
  succeed(training("run",
                   "--batches-per-update 20 --max-epoch 4 --save-interval-updates 3 --keep-interval-updates 2 "
                   "--keep-last-epochs 2 --keep-best-checkpoints 1"),
          "1x2");
  ASSERT_EQ(metrics("run", "update").size(), 20);
  EXPECT_THAT(files_in("run"),
              ElementsAre(testing::StartsWith("checkpoint.best_loss_"), "checkpoint3.h5", "checkpoint4.h5",
                          "checkpoint_3_12.h5", "checkpoint_4_18.h5", "checkpoint_best.h5", "checkpoint_last.h5",
                          "incidents.jsonl", "metrics.jsonl"));
  succeed("eval data --path run/checkpoint_best.h5 --gen-subset valid --metrics-file best/metrics.jsonl " +
          device_flags());
  EXPECT_NEAR(metrics("best", "valid").at(0)["loss"], std::ranges::min(column(metrics("run", "valid"), "loss")), 1e-5);
}

TEST_F(Checkpoints, NoSaveWritesNothing) {
  succeed(training("run", "--max-update 2 --no-save"));
  EXPECT_FALSE(fs::exists(dir_ / "run"));
}

TEST_F(Checkpoints, AFinishedJobExitsAtOnce) {
  succeed(to_update(4));
  const std::string before = read_file(dir_ / "run" / "checkpoint_last.h5");
  EXPECT_THAT(succeed(to_update(4), "1x2").output, HasSubstr("already finished"));
  EXPECT_EQ(metrics("run", "update").size(), 4);
  EXPECT_EQ(read_file(dir_ / "run" / "checkpoint_last.h5"), before);
}

// At a rate of zero no validation is better than the first.
TEST_F(Checkpoints, PatienceIsRemembered) {
  const std::string flags = "--lr 0 --patience 4 --validate-interval-updates 1 --max-update ";
  succeed(training("run", flags + "3"));
  EXPECT_THAT(succeed(training("run", flags + "100")).output, HasSubstr("stopping early"));
  EXPECT_EQ(metrics("run", "update").size(), 5);
}

TEST_F(Checkpoints, ChangesToTheModelAreRefusedAndOthersListed) {
  succeed(to_update(3));
  const Outcome refused = run(to_update(6, "run", "--decoder-ffn-embed-dim 48 --activation-fn relu"), "1x2");
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.messages(),
              ElementsAre(AllOf(HasSubstr("--decoder-ffn-embed-dim was 40, now 48"), HasSubstr("--activation-fn"))));
  EXPECT_THAT(
      succeed(to_update(6, "run", "--lr 0.002 --batch-size 4")).output,
      AllOf(HasSubstr("--lr was 0.01, now 0.002"), HasSubstr("--max-update was 3, now 6"), HasSubstr("same fraction")));
}

TEST_F(Checkpoints, DamageIsNamedSetAsideAndSurvived) {
  const std::string expected = unbroken_hash(12);
  succeed(to_update(10));
  flip_byte_of("run/checkpoint_last.h5", "/weights/decoder.layers.2.fc2.weight");
  flip_byte_of("run/checkpoint_1_9.h5", "/adam/second_moment/decoder.embed_tokens.weight");
  flip_byte_of("run/checkpoint_1_6.h5", "/header");
  const Outcome outcome = succeed(to_update(12), "1+2");
  EXPECT_THAT(outcome.errors, HasSubstr("checkpoint_last.h5 is damaged: /weights does not match its checksum"));
  EXPECT_THAT(outcome.output, HasSubstr("resuming from run/checkpoint_1_3.h5"));
  EXPECT_THAT(files_in("run"), testing::IsSupersetOf({"checkpoint_last.h5.damaged", "checkpoint_1_9.h5.damaged",
                                                      "checkpoint_1_6.h5.damaged"}));
  EXPECT_EQ(final_hash("run"), expected);
}

TEST_F(Checkpoints, WithNoWholeOneLeftNothingIsOverwritten) {
  succeed(to_update(2));
  flip_byte_of("run/checkpoint_last.h5", "/weights/decoder.embed_tokens.weight");
  EXPECT_EQ(run("eval data --path run/checkpoint_last.h5 " + device_flags()).exit_code, 2);
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::string before = read_file(dir_ / "run" / "checkpoint_last.h5");
    const Outcome outcome = run(to_update(4), "1x2");
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(),
                ElementsAre(AllOf(HasSubstr("checkpoint_last.h5"), HasSubstr("No whole checkpoint"))));
    EXPECT_EQ(read_file(dir_ / "run" / "checkpoint_last.h5"), before);
    fs::resize_file(dir_ / "run" / "checkpoint_last.h5", before.size() / 2);
  }
}

TEST_F(Checkpoints, ANewerFormatIsRefusedByNumber) {
  succeed(to_update(3));
  hdf5::Archive archive = hdf5::Archive::create(dir_ / "run" / "checkpoint_last.h5");
  archive.set_string("/", "format", "weft checkpoint");
  archive.set_int("/", "format_version", 7);
  archive.close();
  EXPECT_THAT(run(to_update(6)).messages(), ElementsAre(HasSubstr("format version 7")));
}

TEST_F(Checkpoints, GoingBackIsDoneOnce) {
  succeed(to_update(9));
  const std::vector<double> losses = column(metrics("run", "update"), "loss");
  const std::string back = "--restore-file run/checkpoint_1_3.h5 --lr 0.001";
  succeed(to_update(5, "run", back), "1x2");
  EXPECT_THAT(files_in("run/abandoned-1"), ElementsAre("checkpoint_1_6.h5", "checkpoint_1_9.h5", "checkpoint_last.h5"));
  EXPECT_THAT(succeed(to_update(7, "run", back + " --weight-decay 0.1")).output, HasSubstr("not done again"));
  const std::vector<Metric> updates = metrics("run", "update");
  EXPECT_THAT(column(updates, "num_updates"), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 4, 5, 6, 7));
  EXPECT_EQ(updates[9]["loss"], losses[3]);
  EXPECT_NE(updates[10]["loss"], losses[4]);
  EXPECT_THAT(succeed(to_update(5, "run", back + " --lr 0.0001")).output,
              HasSubstr("resuming from run/checkpoint_1_3.h5"));
}

// At a rate of zero a loss tells which data an update had.
TEST_F(Checkpoints, SkipUpdatesAndTheResets) {
  succeed(to_update(9, "all", "--lr 0"));
  const std::vector<double> losses = column(metrics("all", "update"), "loss");
  succeed(to_update(3, "run", "--lr 0"));
  succeed(to_update(4, "run", "--lr 0 --skip-updates 2"));
  succeed(to_update(5, "run", "--lr 0 --skip-updates 2"));
  succeed(to_update(6, "run", "--lr 0 --reset-dataloader"));
  succeed(to_update(1, "run", "--lr 0 --reset-optimizer"));
  const std::vector<Metric> updates = metrics("run", "update");
  EXPECT_THAT(column(updates, "loss"),
              ElementsAre(losses[0], losses[1], losses[2], losses[5], losses[6], losses[0], losses[1]));
  EXPECT_EQ(updates.back()["num_updates"], 1);
}

TEST_F(Checkpoints, AllResetsAreTheSameAsFinetuning) {
  succeed(to_update(3));
  succeed(to_update(4, "tuned", "--finetune-from-model run/checkpoint_last.h5"), "1+2");
  succeed(to_update(4, "reset",
                    "--restore-file run/checkpoint_last.h5 --reset-optimizer --reset-dataloader --reset-meters "
                    "--reset-lr-scheduler"));
  EXPECT_EQ(final_hash("reset"), final_hash("tuned"));
  const Outcome mixed = run(to_update(9, "tuned", "--restore-file run/checkpoint_last.h5"));
  EXPECT_THAT(mixed.messages(), ElementsAre(HasSubstr("belongs to another run")));
}

TEST_F(Checkpoints, ASpikeDrawsAWarning) {
  EXPECT_THAT(succeed(to_update(30)).output, Not(HasSubstr("spiked")));
  EXPECT_THAT(succeed(to_update(33, "run", "--lr 3")).output,
              AllOf(HasSubstr("the loss spiked"), HasSubstr("--skip-updates")));
}

TEST_F(Checkpoints, HostsNeedNoSharedFolder) {
  const std::string expected = unbroken_hash(12);
  ASSERT_EQ(run_on_hosts({"a", "b", "b"}, to_update(4, "run", "--shard-size 1,2")).exit_code, 0);
  for (const char* host : {"a", "b"})
    EXPECT_THAT(files_in(host + std::string("/run")), testing::Contains("checkpoint_last.h5"));
  ASSERT_EQ(run_on_hosts({"b"}, to_update(8)).exit_code, 0);
  // Host a is behind, and host c has nothing.
  const Outcome outcome = run_on_hosts({"a", "a", "c", "b"}, to_update(12, "run", "--shard-size 2,1,1"));
  EXPECT_THAT(outcome.output, HasSubstr("(update 8,"));
  EXPECT_EQ(final_hash("a/run"), expected);
  EXPECT_THAT(run_on_hosts({"c"}, to_update(12)).output, HasSubstr(expected));
}

TEST_F(Checkpoints, HostsWithDifferentRunsOrHalfAModelAreRefused) {
  const Outcome halves = run_on_hosts({"a", "b"}, to_update(2, "run", "--shard-size 2 --log-interval 1"));
  EXPECT_EQ(halves.exit_code, 2);
  EXPECT_THAT(halves.messages(), ElementsAre(HasSubstr("shared file system")));
  EXPECT_THAT(halves.output, Not(HasSubstr("train_inner")));
  for (const char* host : {"a", "b"}) ASSERT_EQ(run_on_hosts({host}, to_update(2)).exit_code, 0);
  const Outcome mixed = run_on_hosts({"a", "b"}, to_update(4, "run", "--shard-size 1"));
  EXPECT_EQ(mixed.exit_code, 2);
  EXPECT_THAT(mixed.messages(), ElementsAre(HasSubstr("another run")));
}

TEST_F(Checkpoints, ReplicasThatStartApartAreStopped) {
  for (const char* host : {"a", "b"})
    succeed(to_update(1, host + std::string("/start"), host[0] == 'a' ? "--seed 1" : "--seed 2"));
  const Outcome outcome =
      run_on_hosts({"a", "b"}, to_update(2, "run", "--shard-size 1 --finetune-from-model start/checkpoint_last.h5"));
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(AllOf(HasSubstr("rank 1"), HasSubstr("drifted"))));
  const std::string eval = "eval data --path start/checkpoint_last.h5 --shard-size 1 " + device_flags();
  EXPECT_THAT(run_on_hosts({"a", "b"}, eval).messages(), ElementsAre(HasSubstr("same files")));
}

TEST_F(Checkpoints, ARequeuedJobThatFindsNoneWarns) {
  environment_ = {"SLURM_RESTART_COUNT=1"};
  EXPECT_THAT(succeed(to_update(1)).output, HasSubstr("HOLDS NO CHECKPOINT"));
  EXPECT_THAT(succeed(to_update(2)).output, Not(HasSubstr("HOLDS NO CHECKPOINT")));
}

TEST_F(Checkpoints, TwoJobsCannotShareAFolder) {
  Process first(weft_command(to_update(1'000'000, "run", "--keep-interval-updates 1")), launch());
  first.wait_for_output("saved");
  const Outcome second = run(to_update(5), "1x2");
  EXPECT_EQ(second.exit_code, 2);
  EXPECT_THAT(second.messages(), ElementsAre(HasSubstr(fmt::format("in use by another job, process {}", first.pid()))));
  kill(first.pid(), SIGKILL);
  EXPECT_THAT(succeed(to_update(1)).output, Not(HasSubstr("waiting")));
}

TEST_F(Checkpoints, LocksOfOthersDoNotMatter) {
  succeed(to_update(2));
  const File data(dir_ / "data" / "train.h5", File::Mode::update);
  const File checkpoint(dir_ / "run" / "checkpoint_last.h5", File::Mode::update);
  for (const File* file : {&data, &checkpoint}) ASSERT_EQ(flock(file->descriptor(), LOCK_EX), 0);
  succeed(to_update(4), "1x2");
  EXPECT_EQ(metrics("run", "update").size(), 4);
}

TEST_F(Checkpoints, AfterSaveGetsEachPathAsOneWord) {
  write_script("copy.sh", R"(sleep 0.1; cp "$1" backup/)");
  fs::create_directory(dir_ / "backup");
  succeed(to_update(7, "'a b;$(c)'", "--after-save ./copy.sh --keep-interval-updates 1"), "2x1");
  EXPECT_THAT(files_in("backup"), ElementsAre("checkpoint_1_3.h5", "checkpoint_1_6.h5", "checkpoint_last.h5"));
  EXPECT_THAT(files_in("a b;$(c)"),
              ElementsAre("checkpoint_1_6.h5", "checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
}

TEST_F(Checkpoints, AFailingAfterSaveLosesNothingAndIsTriedAgain) {
  write_script("copy.sh", "exit 3");
  const std::string command = to_update(6, "run", "--after-save ./copy.sh --keep-interval-updates 1");
  const Outcome outcome = run(command, "1x2");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("failed with exit code 3"));
  EXPECT_THAT(files_in("run"), ElementsAre("after-save.pending", "checkpoint_1_3.h5", "checkpoint_1_6.h5",
                                           "checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
  write_script("copy.sh", R"(echo "$1" >>copied)");
  for (int rerun = 0; rerun < 2; ++rerun) succeed(command);
  EXPECT_EQ(read_file(dir_ / "copied"), "run/checkpoint_1_3.h5\nrun/checkpoint_1_6.h5\n");
  succeed(to_update(9));
  EXPECT_EQ(final_hash("run"), unbroken_hash(9));
}

TEST_F(Checkpoints, AHungAfterSaveHoldsUpNoSaveAndEndsWithTheJob) {
  write_script("hang.sh", "exec sleep 1000");
  Process job(weft_command(to_update(1'000'000, "run", "--after-save ./hang.sh")), launch());
  job.wait_for_output("checkpoint_1_9.h5 must wait");
  const std::vector<pid_t> children = job.descendants();
  ASSERT_EQ(children.size(), 1);
  kill(job.pid(), SIGKILL);
  expect_all_gone(children);
}

TEST_F(Checkpoints, ALaterSaveWithoutTheLastOneOutranksIt) {
  succeed(to_update(4));
  succeed(to_update(10, "run", "--no-last-checkpoints"));
  EXPECT_THAT(succeed(to_update(11)).output, HasSubstr("resuming from run/checkpoint_1_10.h5"));
}

TEST_F(Checkpoints, AnotherDictionaryOfTheSameSizeIsRefused) {
  succeed(to_update(3));
  fs::remove_all(dir_ / "data");
  write_file(dir_ / "other.txt", sample_text(300, 8));
  succeed("prep --trainpref other.txt --destdir data");
  EXPECT_THAT(run(to_update(6)).messages(), ElementsAre(HasSubstr("another dictionary")));
}

TEST_F(Checkpoints, AnotherMetricForgetsTheBestScore) {
  succeed(training("run", "--max-update 2"));
  const std::string log = succeed(training("run", "--max-update 9 --best-checkpoint-metric ppl")).output;
  EXPECT_THAT(log, AllOf(HasSubstr("forgotten"), HasSubstr("saved checkpoint_best.h5")));
}

TEST_F(Checkpoints, BadValidationDataCostsNoTraining) {
  succeed(to_update(2));
  const std::string last = read_file(dir_ / "run" / "checkpoint_last.h5");
  const std::string valid = read_file(dir_ / "data" / "valid.h5");
  flip_byte_of("data/valid.h5", "/tokens", std::byte{0x80});
  const std::string command = training("run", "--reproducible --max-update 8");
  EXPECT_EQ(run(command, "1x2").exit_code, 2);
  EXPECT_EQ(read_file(dir_ / "run" / "checkpoint_last.h5"), last);
  write_file(dir_ / "data" / "valid.h5", valid);
  EXPECT_THAT(succeed(command).output, HasSubstr("resuming from run/checkpoint_1_8.h5"));
  EXPECT_THAT(column(metrics("run", "valid"), "num_updates"), ElementsAre(8));
}

// The disk is a small tmpfs in a mount namespace of the test's own. It has room for the first save, but not the second.
TEST_F(Checkpoints, AFullDiskLeavesTheEarlierOnesWhole) {
  const Words private_mounts{"unshare", "--map-root-user", "--mount", "sh", "-c"};
  const auto in_namespace = [&](const std::string& script, const Words& arguments) {
    Words command = private_mounts;
    command.insert(command.end(), {script, "sh"});
    command.insert(command.end(), arguments.begin(), arguments.end());
    return Process(command, launch()).finish();
  };
  fs::create_directory(dir_ / "small");
  if (in_namespace("mount -t tmpfs none small", {}).exit_code != 0) GTEST_SKIP() << "needs a mount namespace";
  const std::string expected = unbroken_hash(9);
  const auto room = fs::file_size(dir_ / "unbroken" / "checkpoint_last.h5") * 7 / 2;
  const Outcome outcome = in_namespace(
      fmt::format(R"(mount -t tmpfs -o size={} none small; "$@"; code=$?; cp -r small run; exit $code)", room),
      weft_command(to_update(9, "small", "--io-retry-seconds 0 --blocking-saves"), "1x2"));
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(),
              ElementsAre(AllOf(HasSubstr("update 6 could not be saved"), HasSubstr("No space left"))));
  EXPECT_THAT(files_in("run"),
              ElementsAre("checkpoint_1_3.h5", "checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
  succeed(to_update(9));
  EXPECT_EQ(final_hash("run"), expected);
}

}  // namespace
}  // namespace weft::test
