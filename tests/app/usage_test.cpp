// What users see and type: logs, decks, eval and generate.

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Usage : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }
};

// The object of the last line with this tag.
nlohmann::ordered_json logged(const std::string& log, const std::string& tag) {
  const std::string marker = fmt::format("| INFO | {} | ", tag);
  const size_t start = log.rfind(marker) + marker.size();
  return nlohmann::ordered_json::parse(log.substr(start, log.find('\n', start) - start));
}

Words keys_of(const nlohmann::ordered_json& object) {
  Words keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  std::erase(keys, "mfu");
  return keys;
}

TEST_F(Usage, TheJsonLogHasFairseqsKeys) {
  const std::string log = succeed(training("run", "--max-update 4 --log-format json --log-interval 1"), "1x2").output;
  const auto inner = logged(log, "train_inner");
  EXPECT_THAT(keys_of(inner), ElementsAre("epoch", "update", "loss", "ppl", "wps", "ups", "wpb", "bsz", "num_updates",
                                          "lr", "gnorm", "clip", "train_wall", "wall"));
  EXPECT_EQ(inner["epoch"], 1);
  EXPECT_EQ(inner["num_updates"], "4");
  EXPECT_EQ(inner["wpb"], "64");
  EXPECT_NEAR(std::stod(inner["loss"].get<std::string>()), metrics("run", "update").back()["loss"], 0.00051);
  EXPECT_THAT(keys_of(logged(log, "valid")),
              testing::IsSupersetOf({"valid_loss", "valid_ppl", "valid_wps", "valid_num_updates"}));
  EXPECT_THAT(keys_of(logged(log, "train")), testing::IsSupersetOf({"train_loss", "train_train_wall"}));
}

TEST_F(Usage, TheLogOpensWithTheSetupAndClosesWithTimes) {
  const std::string log = succeed(training("run", "--max-update 4 --log-interval 2"), "2x2").output;
  EXPECT_THAT(
      log, AllOf(HasSubstr("layout 2x2 (2 replicas of 2 shards)"), HasSubstr("parameters"),
                 HasSubstr("memory per rank"), ContainsRegex("epoch 001: +2 / [0-9]+ loss=[0-9.]+, ppl=[0-9.]+, wps="),
                 ContainsRegex("seconds +min +avg +max"), ContainsRegex("all-reduce +[0-9]"), Not(HasSubstr("\r"))));
  EXPECT_EQ(metrics("run", "start").at(0).fields.at("shard_sizes"), "[2,2]");
}

TEST_F(Usage, TheHelpOfEvalGivesItsOwnDefaults) {
  EXPECT_THAT(succeed("train --help tokens-per-sample").output, HasSubstr(". [1024]"));
  for (const char* flag : {"tokens-per-sample", "sample-break-mode", "max-target-positions"}) {
    EXPECT_THAT(succeed(fmt::format("eval --help {}", flag)).output,
                AllOf(HasSubstr("training"), Not(HasSubstr(". ["))));
  }
}

TEST_F(Usage, ATerminalGetsAProgressBar) {
  for (const char* layout : {"1", "1x2"}) {
    const std::string command = join(weft_command(training("run", "--no-save --stop-time-hours 0.0007"), layout), " ");
    const Outcome outcome = Process({"script", "--quiet", "--command", command, "/dev/null"}, launch()).finish();
    EXPECT_THAT(outcome.output, ContainsRegex(R"(\[[#.]+\] [0-9]+/[0-9]+ loss [0-9.]+ [0-9,]+ tokens/s)")) << layout;
  }
}

TEST_F(Usage, ARankBoundToOneCoreOfSeveralIsWarned) {
  Words command = weft_command(training("run", "--max-update 1 --threads 0"), "1x1");
  command.insert(command.begin() + 1, {"--bind-to", "core"});
  const Launch unlimited{dir_.path(), {"-u", "OMP_NUM_THREADS"}};
  const std::string unbound =
      Process(weft_command(training("free", "--max-update 1 --threads 0"), "1x1"), unlimited).finish().output;
  if (unbound.find(" 1 thread") != std::string::npos) GTEST_SKIP() << "needs two cores";
  EXPECT_THAT(unbound, Not(HasSubstr("--bind-to none")));
  EXPECT_THAT(Process(command, unlimited).finish().output, AllOf(HasSubstr("--bind-to none"), HasSubstr(" 1 thread")));
}

TEST_F(Usage, ADeckAsPeopleSaveItGivesTheSameRun) {
  succeed(training("flags", "--max-update 3 --bf16 --adam-betas '(0.9, 0.98)' --seed 1_000"));
  write_file(dir_ / "mein läuf.deck",
             "\xEF\xBB\xBF# a comment\r\n\r\nmax_update = 9  # overridden\r\n  bf16\r\nfp16 = False\r\n"
             "adam-betas = \"(0.9,0.98)\"\r\n--seed=1000");
  succeed(training("deck", "--input 'mein läuf.deck' --max_update=3"));
  EXPECT_EQ(final_hash("deck"), final_hash("flags"));
}

TEST_F(Usage, EveryShippedLanguageModelDeckTrains) {
  int decks = 0;
  for (const auto& deck : std::filesystem::directory_iterator(source_dir() / "input")) {
    const std::string text = read_file(deck);
    if (text.find("\nencoder-") != std::string::npos) continue;  // translation's have their own test
    const bool needs_model = text.find("\narch ") == std::string::npos;
    succeed(
        fmt::format("train data --input '{}' --decoder-layers 1 --decoder-embed-dim 48 --decoder-attention-heads 4 "
                    "--decoder-ffn-embed-dim 64 --shard-size 1 --max-epoch 1 --no-save {} {}",
                    deck.path().string(), needs_model ? "--arch llama --max-tokens 2048" : "", device_flags()));
    ++decks;
  }
  EXPECT_GT(decks, 0);
}

TEST_F(Usage, HelpAndVersionNeedNoJob) {
  EXPECT_THAT(succeed("--help").output, HasSubstr("weft generate"));
  EXPECT_THAT(succeed("train --help").output, HasSubstr("--batches-per-update"));
  EXPECT_THAT(succeed("--version").output,
              ContainsRegex("^weft [0-9].* with .*MPI.* [0-9.]+, HDF5 [0-9.]+, oneDNN [0-9.]+, .*CUDA"));
}

TEST_F(Usage, EvalRepeatsValidationOnAnyLayout) {
  succeed(training("run", "--max-update 10 --sample-break-mode complete"));
  const Metric validation = metrics("run", "valid").back();
  for (const char* layout : {"1", "1+2"}) {
    const Outcome outcome =
        succeed("eval data --path run/checkpoint_last.h5 --metrics-file eval/metrics.jsonl " + device_flags(), layout);
    EXPECT_THAT(outcome.output, HasSubstr("Perplexity: "));
    EXPECT_NEAR(metrics("eval", "valid").back()["loss"], validation["loss"], 1e-5);
    EXPECT_EQ(metrics("eval", "valid").back()["tokens"], validation["tokens"]);
    EXPECT_EQ(metrics("eval", "valid").back()["num_updates"], 10);
  }
}

// The lines are longer than the model's 16 positions.
TEST_F(Usage, GenerateContinuesWhatWasLearnt) {
  std::string text;
  for (int line = 0; line < 60; ++line) text += "abcdefghijklmnopqrstuvwxyz\n0123456789\n";
  write_file(dir_ / "letters.txt", text);
  succeed("prep --bpe bytes --trainpref letters.txt --destdir letters");
  succeed(
      "train letters --arch gpt2 --decoder-layers 1 --decoder-embed-dim 32 --decoder-attention-heads 2 --dropout 0 "
      "--max-target-positions 16 --tokens-per-sample 16 --batch-size 16 --lr 0.005 --max-update 150 --save-interval "
      "99 " +
      device_flags());
  const std::string generate = "generate --path checkpoints/checkpoint_last.h5 " + device_flags();
  for (const char* layout : {"1", "1x2", "1+2"}) {
    EXPECT_EQ(succeed(generate, layout, "abc\r\n01\nabcdefghijklmnopqrst\n012345").output,
              "abcdefghijklmnopqrstuvwxyz\n0123456789\nabcdefghijklmnopqrstuvwxyz\n0123456789\n")
        << layout;
  }
  EXPECT_EQ(succeed(generate + " --max-len-b 2", "1", "abc\n").output, "abcde\n");
  const std::string wild = generate + " --sampling --temperature 5 --max-len-b 20";
  const std::string sample = succeed(wild, "1", "a\nb\nc\n").output;
  EXPECT_EQ(succeed(wild, "2x1", "a\nb\nc\n").output, sample);
  EXPECT_NE(succeed(wild + " --seed 2", "1", "a\nb\nc\n").output, sample);
}

}  // namespace
}  // namespace weft::test
