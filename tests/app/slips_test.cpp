// The slips that a newcomer makes in the guides. Each message must lead to the right command.

#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Slips : public ProgramTest {
 protected:
  void expect_cure(const std::string& arguments, const std::string& cure) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.exit_code, 2) << arguments;
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr(cure))) << arguments;
  }
};

TEST_F(Slips, AnotherTrainersFlagLeadsToThisCommandsOwn) {
  expect_cure("train data --gradient_accumulation_steps 4", "The nearest is --update-freq. Gradient accumulation");
  expect_cure("train data --model smol", "The nearest is --finetune-from-model.");
  expect_cure("generate --model smol", "The nearest is --path.");
  expect_cure("export --output_dir tuned", "The nearest is --out.");
  expect_cure("train --config run.yml", "give --input DECK");
}

TEST_F(Slips, ADeckIsMisplacedOrHasACommandLine) {
  expect_cure("train data run.deck", "write --input run.deck");
  expect_cure("train --input .", "A job script takes the deck first");
  write_file(dir_ / "run.deck", "--shard-size 8 --recompute cheap\n");
  expect_cure("train data --input run.deck", "one flag on each line");
}

TEST_F(Slips, AModelIsLeftOutOrNamedAsOnTheHub) {
  expect_cure("train data --lr 1e-4", "give --finetune-from-model");
  write_file(dir_ / "train.en", "Hello\n");
  write_file(dir_ / "train.fi", "Hei\n");
  for (const char* command : {"train data --lr 1e-4 --finetune-from-model", "generate --path",
                              "prep --trainpref train.en --model", "prep --trainpref train -s en -t fi --model"})
    expect_cure(fmt::format("{} Qwen/Qwen2.5-0.5B", command), "`hf download`");
}

TEST_F(Slips, TextIsGivenInTheWrongWay) {
  write_file(dir_ / "train.en", "Hello\n");
  expect_cure("prep -s en --trainpref train.en", "Give --trainpref train.");
  expect_cure("generate --path model train.en", "on standard input");
  expect_cure("generate --path model 'Where is the station?'", "on standard input");
  expect_cure("generate --path model Hello", "on standard input");
}

TEST_F(Slips, ThereIsOnlyAValidationSplitToScore) {
  prepare_data();
  std::filesystem::remove(dir_ / "data/test.h5");
  succeed(training("run", "--max-update 1"));
  expect_cure("eval data --path run/checkpoint_last.h5", "Give --gen-subset valid");
}

}  // namespace
}  // namespace weft::test
