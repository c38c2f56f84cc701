// What counts as the same run, the same request and the same score.

#include "support/refusal.hpp"
#include "support/saving.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Experiments : public SavingTest {
 protected:
  void expect_refused(const std::string& command, const std::string& phrase, const std::string& layout = "1") const {
    const std::string last = read_file(dir_ / "run/checkpoint_last.h5");
    expect_refusal(run(command, layout), {phrase, "--save-dir"});
    EXPECT_TRUE(read_file(dir_ / "run/checkpoint_last.h5") == last);
  }

  void replace_split(const std::string& split) const {
    write_file(dir_ / "other.txt", sample_text(40, 9));
    succeed(fmt::format("prep --{}pref other.txt --srcdict data/dict.txt --destdir other-{}", split, split));
    fs::rename(dir_ / ("other-" + split) / (split + ".h5"), dir_ / "data" / (split + ".h5"));
  }

  // The loss that the log calls the best is that of checkpoint_best.h5.
  void expect_best_has_its_file(const std::string& save_dir, const std::string& log) const {
    succeed(
        fmt::format("eval data --path {}/checkpoint_best.h5 --gen-subset valid --metrics-file best/metrics.jsonl {}",
                    save_dir, device_flags()));
    EXPECT_NEAR(metrics("best", "valid").back()["loss"], std::stod(log.substr(log.rfind("best_loss") + 9)), 0.00051);
  }
};

TEST_F(Experiments, AnotherSeedIsRefusedUnlessItBranchesOff) {
  succeed(to_update(3));
  expect_refused(to_update(6, "run", "--seed 2"), "--seed 1, not 2", "1x2");
  succeed(to_update(6, "branch", "--seed 2 --restore-file run/checkpoint_last.h5"));
}

TEST_F(Experiments, AStartModelIsKnownByItsWeights) {
  for (const char* seed : {"2", "3"}) succeed(to_update(1, seed, std::string("--seed ") + seed));
  succeed("export --path 2/checkpoint_last.h5 --out exported");
  succeed(to_update(1, "plain"));
  EXPECT_THAT(run(to_update(2, "plain", "--finetune-from-model exported")).messages(),
              ElementsAre(HasSubstr("started from random weights")));

  const std::string first = "--finetune-from-model 2/checkpoint_last.h5";
  succeed(to_update(2, "run", first));
  expect_refused(to_update(3, "run", "--finetune-from-model 3/checkpoint_last.h5"), "other weights");
  expect_refused(to_update(3, "run", "--finetune-from-model typo/checkpoint_last.h5"), "is not there");
  expect_refused(to_update(2), "it started from --finetune-from-model");
  succeed(to_update(3, "run", "--finetune-from-model exported"), "1+2");
  succeed(to_update(4, "run", first));
  fs::copy_file(dir_ / "3/checkpoint_last.h5", dir_ / "2/checkpoint_last.h5", fs::copy_options::overwrite_existing);
  expect_refused(to_update(5, "run", first), "other weights");
  fs::remove_all(dir_ / "2");
  succeed(to_update(5, "run", first));
  succeed(to_update(6));
  EXPECT_THAT(column(metrics("run", "update"), "num_updates"), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_F(Experiments, ALaunchThatWouldTrainNothingSucceedsOnlyIfItIsTheSameTraining) {
  succeed(to_update(3));
  succeed(to_update(2, "run", "--log-interval 7 --keep-last-epochs 1 --checkpoint-activations"), "1x2");
  for (const char* change : {"--lr 0.5", "--dropout 0.3", "--batch-size 3", "--batches-per-update 2", "--bf16",
                             "--weight-decay 0.1", "--lr-scheduler inverse_sqrt"}) {
    expect_refused(to_update(3, "run", change), "nothing would be trained");
  }
  const std::string by_ranks = "--disable-validation --max-update 1 ";
  succeed(training("by-ranks", by_ranks));
  succeed(training("by-ranks", by_ranks), "1x2");
  EXPECT_EQ(run(training("by-ranks", by_ranks + "--update-freq 2")).exit_code, 2);
  replace_split("train");
  expect_refused(to_update(3), "the training data has changed");
  succeed(to_update(4));
  EXPECT_THAT(files_in("run/abandoned-1"), ElementsAre("checkpoint_last.h5"));
}

TEST_F(Experiments, ARequestActsOnceHoweverItsPathIsSpelt) {
  succeed(to_update(6));
  fs::create_symlink("run/checkpoint_1_3.h5", dir_ / "link.h5");
  fs::copy(dir_ / "run/checkpoint_1_3.h5", dir_ / "caf\xE9.h5");
  int last = 6;
  for (const std::string& path : {std::string("checkpoint_1_3.h5"), (dir_ / "run/../run/checkpoint_1_3.h5").string(),
                                  std::string("link.h5"), std::string("caf\xE9.h5"), std::string("caf\xE9.h5")}) {
    succeed(to_update(++last, "run", fmt::format("--restore-file '{}'", path)));
  }
  EXPECT_EQ(metrics("run", "update").size(), 6 + last - 3);
}

TEST_F(Experiments, ARequestStaysDoneWhenItsFileIsPrunedOrSavedOver) {
  succeed(to_update(6));
  for (const int last : {12, 13})
    succeed(to_update(last, "run", "--restore-file checkpoint_1_3.h5 --keep-interval-updates 1"));
  EXPECT_EQ(metrics("run", "update").size(), 6 + 10);
  fs::create_symlink("run/checkpoint_last.h5", dir_ / "latest.h5");
  succeed(to_update(2, "run", "--restore-file latest.h5 --reset-optimizer"));
  succeed(to_update(4, "run", "--restore-file run/checkpoint_last.h5 --reset-optimizer"));
  EXPECT_EQ(metrics("run", "update").size(), 6 + 10 + 4);
  EXPECT_THAT(updates_in("run/abandoned-2"), ElementsAre(13));
}

TEST_F(Experiments, AScoreIsComparedOnlyWithOneOfTheSameThing) {
  succeed(training("run", "--max-update 2"));
  const std::string smoothed = "--criterion label_smoothed_cross_entropy --label-smoothing 0.5 --lr 0 ";
  succeed(training("run", smoothed + "--max-update 3 --disable-validation"));
  EXPECT_THAT(succeed(training("run", smoothed + "--max-update 4")).output,
              HasSubstr("forgotten, since --label-smoothing"));
  EXPECT_EQ(header_of("run/checkpoint_best.h5").progress.updates, 4);
  EXPECT_EQ(header_of("run/abandoned-1/checkpoint_best.h5").progress.updates, 2);
  replace_split("valid");
  EXPECT_THAT(succeed(training("run", smoothed + "--max-update 5")).output, HasSubstr("since the validation data"));
  EXPECT_THAT(succeed(training("run", smoothed + "--max-update 6")).output, Not(HasSubstr("forgotten")));
}

// The rate of 3 spoils the model, so that the best lies behind.
TEST_F(Experiments, TheBestScoreAlwaysHasItsFile) {
  const std::string often = "--validate-interval-updates 2 ";
  succeed(training("run", often + "--max-update 9 --save-interval-updates 4"));
  expect_best_has_its_file("run", succeed(training("run", often + "--max-update 14 --lr 3")).output);
  expect_best_has_its_file("fork",
                           succeed(training("fork", "--max-update 15 --restore-file run/checkpoint_last.h5")).output);
  expect_best_has_its_file("run",
                           succeed(training("run", "--max-update 6 --lr 3 --restore-file checkpoint_1_4.h5")).output);
  EXPECT_EQ(header_of("run/checkpoint_best.h5").progress.updates, 4);
  EXPECT_THAT(files_in("run/abandoned-1"), Contains("checkpoint_best.h5"));

  expect_best_has_its_file("between", succeed(training("between", often + "--max-epoch 2 --lr 0.01,3 "
                                                                          "--batches-per-update 20"))
                                          .output);
}

TEST_F(Experiments, MaximisingALossIsRefused) {
  for (const char* metric : {"loss", "nll_loss", "ppl"}) {
    const Outcome outcome =
        run(training("run", fmt::format("--best-checkpoint-metric {} --maximize-best-checkpoint-metric", metric)));
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("would keep the worst model")));
  }
}

}  // namespace
}  // namespace weft::test
