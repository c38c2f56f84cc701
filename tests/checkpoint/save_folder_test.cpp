// The save folder only gains, whatever users, hosts and failures do round it.

#include <csignal>
#include <thread>

#include "checkpoint/folder/lease.hpp"
#include "interop/safetensors.hpp"
#include "support/saving.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kUnsaved = "--save-interval-updates 0 --save-interval 999999 --log-interval 1 ";

class SaveFolders : public SavingTest {
 protected:
  void copy_over(const std::string& from, const std::string& to) const {
    fs::copy_file(dir_ / from, dir_ / to, fs::copy_options::overwrite_existing);
  }
};

TEST_F(SaveFolders, AnOldFileCopiedOverTheLastCostsNoWork) {
  succeed(to_update(9));
  copy_over("run/checkpoint_1_3.h5", "run/checkpoint_last.h5");
  EXPECT_THAT(succeed(to_update(9)).output,
              AllOf(HasSubstr("(update 9,"), HasSubstr("give --restore-file run/checkpoint_last.h5")));
  EXPECT_EQ(header_of("run/checkpoint_last.h5").progress.updates, 9);
}

TEST_F(SaveFolders, AnotherRunCopiedOverTheLastSetsThisOneAside) {
  succeed(to_update(9));
  succeed(to_update(2, "other"));
  copy_over("other/checkpoint_last.h5", "run/checkpoint_last.h5");
  EXPECT_THAT(succeed(to_update(6, "run", "--keep-interval-updates 1")).errors, HasSubstr("run/abandoned-1"));
  EXPECT_THAT(updates_in("run/abandoned-1"), ElementsAre(3, 6, 9));
}

TEST_F(SaveFolders, TheBranchWithMoreWorkWinsAndTheOtherIsSetAside) {
  ASSERT_EQ(run_on_hosts({"a", "b"}, to_update(3, "run", "--shard-size 1")).exit_code, 0);
  ASSERT_EQ(run_on_hosts({"a"}, to_update(11)).exit_code, 0);
  ASSERT_EQ(run_on_hosts({"b"}, to_update(7)).exit_code, 0);
  const Outcome outcome = run_on_hosts({"b", "a"}, to_update(12, "run", "--shard-size 1 --keep-interval-updates 1"));
  EXPECT_THAT(outcome.output, HasSubstr("(update 11,"));
  EXPECT_THAT(updates_in("b/run/abandoned-1"), ElementsAre(6, 7));
  EXPECT_EQ(final_hash("b/run"), unbroken_hash(12));
}

TEST_F(SaveFolders, AHostThatMissedTheWayBackFollowsAndKeepsItsBranch) {
  ASSERT_EQ(run_on_hosts({"a", "b"}, to_update(9, "run", "--shard-size 1")).exit_code, 0);
  ASSERT_EQ(run_on_hosts({"a"}, to_update(4, "run", "--restore-file checkpoint_1_3.h5")).exit_code, 0);
  EXPECT_THAT(run_on_hosts({"b", "a"}, to_update(4, "run", "--shard-size 1")).output, HasSubstr("(update 4,"));
  EXPECT_THAT(updates_in("b/run"), ElementsAre(3, 4));
  EXPECT_THAT(updates_in("b/run/abandoned-1"), ElementsAre(6, 9));
}

// Update 31 does the harm, and its save comes before any loss shows it.
TEST_F(SaveFolders, ACheckpointFromBeforeASpikeStays) {
  for (const char* kept : {"--save-interval-updates 1 --keep-interval-updates 1",
                           "--save-interval-updates 0 --no-epoch-checkpoints --save-interval-minutes 1e-9"}) {
    fs::remove_all(dir_ / "run");
    succeed(to_update(30, "run", kept));
    EXPECT_THAT(succeed(to_update(36, "run", kept + std::string(" --lr 3 --blocking-saves"))).output,
                HasSubstr("from before the spike"));
    succeed(to_update(40, "run", kept + std::string(" --lr 3")));
    EXPECT_THAT(updates_in("run"), AllOf(Contains(30), Not(Contains(33)))) << kept;
  }
}

TEST_F(SaveFolders, ASymbolicLinkKeepsItsTargetAndStandsForNoFile) {
  succeed(to_update(3));
  fs::create_symlink("checkpoint_1_3.h5", dir_ / "run/checkpoint_good.h5");
  fs::create_symlink("checkpoint_last.h5", dir_ / "run/checkpoint_latest.h5");
  fs::create_symlink("nowhere", dir_ / "run/checkpoint_gone.h5");
  fs::create_directory(dir_ / "run/checkpoint_exported.h5");
  succeed(to_update(9, "run", "--keep-interval-updates 1"));
  succeed(to_update(12, "run", std::string(kUnsaved) + "--save-interval-minutes 1e-9 --blocking-saves"));
  fs::remove(dir_ / "run/checkpoint_gone.h5");
  fs::remove(dir_ / "run/checkpoint_exported.h5");
  EXPECT_THAT(updates_in("run"), ElementsAre(3, 9, 11, 12));
}

// Each save is the best so far, so it replaces both names of the one before.
TEST_F(SaveFolders, ASymbolicLinkDoesNotStandInForAPendingFile) {
  const auto command = [](int last) {
    return training("run", fmt::format("--max-update {} --validate-interval-updates 1 --after-save ./copy.sh", last));
  };
  write_script("copy.sh", "exit 1");
  EXPECT_EQ(run(command(1)).exit_code, 1);
  fs::create_symlink("checkpoint_last.h5", dir_ / "run/checkpoint_latest.h5");
  EXPECT_EQ(run(command(2)).exit_code, 1);
  ASSERT_EQ(header_of("run/checkpoint_best.h5").progress.updates, 2);

  fs::create_directory(dir_ / "backup");
  write_script("copy.sh", R"(cp "$1" backup/)");
  succeed(command(2));
  EXPECT_THAT(updates_in("backup"), ElementsAre(1, 2));
}

TEST_F(SaveFolders, TheLastCheckpointStaysUntilAfterSaveHasSucceededOnIt) {
  write_script("copy.sh", "exit 1");
  const std::string flags = std::string(kUnsaved) + "--after-save ./copy.sh";
  for (const int last : {1, 2}) EXPECT_EQ(run(to_update(last, "run", flags)).exit_code, 1);
  succeed(to_update(3, "run", kUnsaved));
  EXPECT_THAT(updates_in("run"), ElementsAre(1, 2, 3));
  fs::create_directory(dir_ / "backup");
  write_script("copy.sh", R"(cp "$1" backup/)");
  succeed(to_update(4, "run", flags));
  EXPECT_THAT(updates_in("backup"), ElementsAre(1, 2, 4));
  EXPECT_THAT(files_in("run"), ElementsAre("checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
}

TEST_F(SaveFolders, AFileOnWhichAfterSaveFailedOnceIsGivenAgain) {
  fs::create_directory(dir_ / "backup");
  write_script("copy.sh", R"(mkdir failed 2>/dev/null && exit 1; cp "$1" backup/)");
  succeed(to_update(9, "run", "--after-save ./copy.sh --keep-interval-updates 1"));
  EXPECT_THAT(updates_in("backup"), ElementsAre(3, 6, 9));
  EXPECT_THAT(updates_in("run"), ElementsAre(9));
}

// Only one line has the word whose embedding overflows.
TEST_F(SaveFolders, TheWeightsBeforeAnUpdateThatIsNotFiniteAreSaved) {
  write_file(dir_ / "train.txt", sample_text(150, 1) + "rare\n" + sample_text(150, 3));
  fs::remove_all(dir_ / "data");
  succeed("prep --bpe bytes --trainpref train.txt --destdir data");
  succeed(to_update(1, "start"));
  succeed("export --path start/checkpoint_last.h5 --out model");
  std::string model = read_file(dir_ / "model/model.safetensors");
  const std::vector<float> huge(24, 3e38F);
  std::vector<float> row(24);
  Safetensors(dir_ / "model/model.safetensors").read("decoder.embed_tokens.weight", int64_t{'a'} * 24, row);
  model.replace(model.find(reinterpret_cast<const char*>(row.data()), 0, 96), 96,
                reinterpret_cast<const char*>(huge.data()), 96);
  write_file(dir_ / "model/model.safetensors", model);

  const std::string command =
      to_update(9999, "run", std::string(kUnsaved) + "--finetune-from-model model --max-epoch 1 ");
  EXPECT_EQ(run(command, "1x2").exit_code, 1);
  const auto done = std::ssize(metrics("run", "update"));
  ASSERT_GT(done, 0);
  EXPECT_THAT(updates_in("run"), ElementsAre(done));
  EXPECT_THAT(run(command).messages(), ElementsAre(HasSubstr(fmt::format("of update {} is not finite", done + 1))));
  succeed(command + "--skip-updates 1");
}

TEST_F(SaveFolders, DataThatCanNoLongerBeReadCostsNoTraining) {
  Process job(weft_command(to_update(1'000'000, "run", kUnsaved), "1x2"), launch());
  job.wait_for_output("num_updates=3,");
  fs::resize_file(dir_ / "data/train.h5", 100);
  EXPECT_NE(job.finish().exit_code, 0);
  EXPECT_THAT(updates_in("run"), ElementsAre(metrics("run", "update").size()));
}

TEST_F(SaveFolders, ALeaseOrAFolderThatVanishesCostsNothing) {
  for (const char* victim : {"run/weft.lease", "run"}) {
    Process job(weft_command(to_update(1'000'000, "run", kUnsaved), "1x2"), launch());
    job.wait_for_output("train_inner");
    std::error_code refreshed_meanwhile;
    fs::remove_all(dir_ / victim, refreshed_meanwhile);
    kill(job.rank(1), SIGUSR1);
    EXPECT_EQ(job.finish().exit_code, 75);
    EXPECT_THAT(files_in("run"), Contains("checkpoint_last.h5"));
  }
}

TEST_F(SaveFolders, ALeaseThatIsLeftInPlaceForARewindKeepsRivalsOut) {
  fs::create_directory(dir_ / "run");
  Lease(dir_ / "run").leave_in_place();
  EXPECT_THAT(run(to_update(1)).messages(), ElementsAre(HasSubstr("in use by another job")));
  Lease(dir_ / "run").renew();
  succeed(to_update(1));
}

TEST_F(SaveFolders, AJobWhoseFolderARivalHasTakenSavesBesideIt) {
  const Words endless = weft_command(to_update(1'000'000, "run", kUnsaved));
  Process first(endless, launch());
  first.wait_for_output("train_inner");
  kill(first.pid(), SIGSTOP);
  fs::remove(dir_ / "run/weft.lease");
  Process rival(endless, launch());
  rival.wait_for_output("train_inner");
  kill(first.pid(), SIGUSR1);
  kill(first.pid(), SIGCONT);
  const Outcome outcome = first.finish();
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(AllOf(HasSubstr("in use by another job"), HasSubstr("is kept as"))));
  EXPECT_THAT(files_in("run"),
              ElementsAre(StartsWith("checkpoint.rescued_"), "incidents.jsonl", "metrics.jsonl", "weft.lease"));
}

TEST_F(SaveFolders, ACopyOfALiveFolderIsFreeToUse) {
  Process job(weft_command(to_update(1'000'000, "run", "--keep-interval-updates 1")), launch());
  job.wait_for_output("saved");
  kill(job.pid(), SIGSTOP);
  ASSERT_EQ(Process({"cp", "-r", "run", "copy"}, launch()).finish().exit_code, 0);
  EXPECT_THAT(succeed(to_update(1, "copy")).output, HasSubstr("resuming from"));
}

// Each update has another loss, so a mixture of two saves would give neither's.
TEST_F(SaveFolders, ReadersOfALiveFolderSeeOneSave) {
  succeed(to_update(6));
  const std::string eval =
      "eval data --gen-subset valid --metrics-file seen/metrics.jsonl " + device_flags() + " --path ";
  for (const char* name : {"run/checkpoint_1_3.h5", "run/checkpoint_1_6.h5"}) succeed(eval + name);
  const std::vector<double> losses = column(metrics("seen", "valid"), "loss");
  fs::copy(dir_ / "run/checkpoint_1_6.h5", dir_ / "live.h5");
  const std::jthread saver([&](const std::stop_token& stop) {
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      fs::create_hard_link(dir_ / (turn % 2 == 0 ? "run/checkpoint_1_3.h5" : "run/checkpoint_1_6.h5"), dir_ / "next");
      fs::rename(dir_ / "next", dir_ / "live.h5");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  for (const char* layout : {"1", "1x3", "3x1", "1+2", "2x2"}) {
    succeed(eval + "live.h5", layout);
    const Metric seen = metrics("seen", "valid").back();
    EXPECT_NEAR(seen["loss"], losses.at(seen["num_updates"] == 3 ? 0 : 1), 1e-5);
    succeed(to_update(7, layout, "--restore-file ./live.h5"), layout);
    EXPECT_EQ(final_hash(layout), final_hash("1"));
  }
}

// The shell's count of bytes read takes in its children's.
TEST_F(SaveFolders, AStartReadsOnlyTheHeadersOfThreeThousandCheckpoints) {
  std::string dictionary = read_file(dir_ / "data/dict.txt");
  for (int word = 0; word < 20'000; ++word) dictionary += fmt::format("word{} 1\n", word);
  write_file(dir_ / "large.txt", dictionary);
  fs::remove_all(dir_ / "data");
  succeed("prep --trainpref train.txt --srcdict large.txt --destdir data");
  succeed(to_update(4));
  const auto bytes_read = [&] {
    Words command{"sh", "-c", R"("$@" >/dev/null && cat /proc/$$/io)", "sh"};
    for (const std::string& word : weft_command(to_update(4))) command.push_back(word);
    return std::stoll(Process(command, launch()).finish().output.substr(std::string_view("rchar:").size()));
  };
  const int64_t with_two = bytes_read();
  for (int i = 0; i < 3000; ++i)
    fs::create_hard_link(dir_ / "run/checkpoint_1_3.h5", dir_ / fmt::format("run/checkpoint_2_{}.h5", i));
  const auto header_bytes = std::ssize(to_json(header_of("run/checkpoint_1_3.h5")));
  EXPECT_LT((bytes_read() - with_two) / 3000, header_bytes + 8192);
}

}  // namespace
}  // namespace weft::test
