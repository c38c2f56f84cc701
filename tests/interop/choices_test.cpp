// Multiple choice and --output-word-probs, against what tests/peers/compare_choices.py recorded from transformers.

#include <numbers>
#include <numeric>

#include "core/text.hpp"
#include "pretrained.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::Not;
using testing::Pointwise;

Words lines_of(const std::string& text) {
  return split(trim(text), '\n');
}

class Choices : public Pretrained {
 protected:
  void SetUp() override {
    Pretrained::SetUp();
    fs::copy(source_dir() / "tests/interop/choices", dir_.path());
    fs::copy(source_dir() / "tests/interop/hf/gpt2", dir_ / "gpt2");
  }

  static std::string scoring(const std::string& model, const std::string& file = "items.jsonl") {
    return fmt::format("eval {} --choices --output-choice-scores --metrics-file scores --threads 1 {} --path {} ", file,
                       device_flags(), model);
  }

  void expect_recorded(const Outcome& outcome, const std::string& name) const {
    const Json expected = json("expected.json")[name];
    const Words lines = lines_of(outcome.output);
    ASSERT_EQ(lines.size(), expected["scores"].size()) << name;
    for (size_t i = 0; i < lines.size(); ++i) {
      EXPECT_THAT(Json::parse(lines[i])["scores"].get<std::vector<double>>(),
                  Pointwise(DoubleNear(2e-4), expected["scores"][i].get<std::vector<double>>()))
          << name << ": " << lines[i];
    }
    const Metric metric = read_metrics(dir_ / "scores", "choices").back();
    for (const char* key : {"accuracy", "accuracy_norm"}) EXPECT_EQ(metric[key], expected[key].get<double>()) << name;
  }

  // Its samples are shorter than most items.
  static std::string tune(const std::string& save_dir, int updates, const std::string& more = "") {
    return fmt::format(
        "train data --finetune-from-model model --tokens-per-sample 8 --batch-size 2 --lr 0.01 --attention-dropout 0.1 "
        "--validate-interval-updates 2 --validate-interval 100 --threads 1 {} --save-dir {} --max-update {} {}",
        device_flags(), save_dir, updates, more);
  }
};
using ChoicesOnDevice = Choices;

TEST_F(ChoicesOnDevice, ScoresAreThoseOfTransformers) {
  const Outcome cut = succeed(scoring("gpt2"));
  expect_recorded(cut, "gpt2");
  EXPECT_THAT(cut.errors, HasSubstr("to fit the model's 32 positions, the context loses its beginning"));
  expect_recorded(succeed(scoring("model") + "--batch-size 1"), "added_start");
  patch("plain/tokenizer_config.json", R"({"bos_token": "<|bos|>"})");
  expect_recorded(succeed(scoring("plain")), "named_start");
}

TEST_F(ChoicesOnDevice, NoLayoutChangesAScore) {
  const std::string command = scoring("model") + "--max-tokens 90";
  EXPECT_EQ(succeed(command, "1+2").output, succeed(command).output);
}

TEST_F(ChoicesOnDevice, ValidationGivesTheScoresOfEvalAndChangesNoBit) {
  prepare("--model model --documents lines");
  succeed(tune("without", 4), "1x2");
  const Outcome outcome = succeed(tune("run", 4, "--valid-choices items.jsonl --tensorboard-logdir board"), "1x2");
  EXPECT_EQ(final_hash("run"), final_hash("without"));
  EXPECT_EQ(column(metrics("run", "valid"), "loss"), column(metrics("without", "valid"), "loss"));
  EXPECT_THAT(column(metrics("run", "choices"), "num_updates"), ElementsAre(2, 4));
  EXPECT_THAT(outcome.output, HasSubstr("valid on 'choices.items' subset | accuracy "));
  EXPECT_THAT(read_file(dir_ / "board/choices.items" / files_in("board/choices.items").at(0)),
              HasSubstr("accuracy_norm"));
  succeed(scoring("run/checkpoint_last.h5"));
  EXPECT_EQ(read_metrics(dir_ / "scores", "choices").back().fields, metrics("run", "choices").back().fields);
  succeed("report run --out page.html");
  EXPECT_THAT(read_file(dir_ / "page.html"), AllOf(HasSubstr("Accuracy on items"), HasSubstr("run, accuracy_norm")));
}

TEST_F(ChoicesOnDevice, RanksThatShareTheItemsGiveTheScoresOfEval) {
  prepare("--model model --documents lines");
  succeed(tune("run", 2, "--valid-choices items.jsonl --context-parallel 2"), "1x4");
  succeed(scoring("run/checkpoint_last.h5"));
  EXPECT_EQ(read_metrics(dir_ / "scores", "choices").back().fields, metrics("run", "choices").back().fields);
}

// Samples of 16 tokens get Weft's own attention on a GPU, and ones as long as these items would get cuDNN's.
TEST_F(ChoicesOnDevice, LongItemsLeaveTrainingItsKernels) {
  prepare("");
  const std::string command =
      "train data --arch gpt2 --decoder-layers 1 --decoder-embed-dim 64 --decoder-attention-heads 1 --bf16 --threads 1 "
      "--attention-dropout 0 --tokens-per-sample 16 --batch-size 2 --lr 0.01 --max-update 2 " +
      device_flags();
  succeed(command + " --save-dir without");
  EXPECT_THAT(succeed(command + " --save-dir run --valid-choices items.jsonl").output, Not(HasSubstr("cuDNN, which")));
  EXPECT_EQ(final_hash("run"), final_hash("without"));
}

// The checkpoint alone knows the start token. The weights stand still, so the recorded accuracies hold.
TEST_F(Choices, SeveralFilesAreScoredWithoutASplitAndAfterAResume) {
  succeed("prep --trainpref text --destdir data --bpe hf --tokenizer-json model/tokenizer.json --documents lines");
  write_file(dir_ / "sure.jsonl", R"({"context": "a", "choices": ["b", "b"], "answer": 0})");
  const std::string flags = "--valid-choices items.jsonl,sure.jsonl --lr 1e-12";
  succeed(tune("run", 2, flags));
  fs::rename(dir_ / "model", dir_ / "gone");
  succeed(tune("run", 4, flags));
  const double recorded = json("expected.json")["added_start"]["accuracy"];
  EXPECT_THAT(column(metrics("run", "choices"), "accuracy"), ElementsAre(recorded, 1, recorded, 1));
}

TEST_F(Choices, ThePlanCountsThemWithAndWithoutData) {
  prepare("--model model --documents lines");
  for (const char* data : {"data", ""}) {
    const auto bytes = [&](const char* more) {
      const std::string flags = "--finetune-from-model model --tokens-per-sample 8 --batch-size 2 --cpu --threads 1";
      const Json plan = Json::parse(succeed(fmt::format("plan {} --json {} {}", data, flags, more)).output);
      return plan["rank_host_bytes"]["activations"].get<int64_t>();
    };
    EXPECT_GT(bytes("--valid-choices items.jsonl"), 3 * bytes("")) << data;  // for 64 tokens, not 16
  }
}

TEST_F(Choices, BadLinesAreNamed) {
  const std::string good = R"({"context": "a", "choices": ["b", "c"], "answer": 1.0})";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"context": "a", )", "not JSON"},
      {"1", "not a JSON object"},
      {"[", "not a JSON object, but an array"},
      {Json{{"context", std::string(65'537, 'a')}, {"choices", Words(4096, "b")}, {"answer", 0}}.dump(),
       "4,096 choices times a context of 65,537 bytes"},
      {R"({"choices": ["b"], "answer": 0})", R"(there is no key "context")"},
      {R"({"context": "a", "choices": "b", "answer": 0})", R"("choices" is not a list)"},
      {R"({"context": "a", "choices": ["b", 2], "answer": 0})", "choice 1 is a JSON number"},
      {R"({"context": "a", "choices": ["b", ""], "answer": 0})", "choice 1 is empty"},
      {R"({"context": "a", "choices": ["b", "c"], "answer": 2})", R"("answer" is 2.)"},
      {R"({"context": "a", "choices": ["b", "c"], "answer": "1"})", R"("answer" is a JSON string)"},
      {R"({"context": "th", "choices": ["e"], "answer": 0, "target_delimiter": ""})", "choice 0 adds no token"},
      {R"({"context": "a", "answer": 0, "choices": [")" + std::string(32, 'z') + R"("]})", "a choice has 33 tokens"}};
  for (const auto& [line, words] : cases) {
    write_file(dir_ / "bad.jsonl", fmt::format("\xEF\xBB\xBF{}\r\n\r\n{}\r\n", good, line));
    expect_refused(scoring("gpt2", "bad.jsonl"), "bad.jsonl, line 3: " + words);
  }
  expect_refused("eval items.jsonl --path gpt2", "give --choices");
}

TEST_F(Choices, AModelThatHasDivergedGetsNoAccuracy) {
  edit_weights("model", [](Weights& weights) { std::ranges::fill(weights["model.norm.weight"], 3e38F); });
  const Outcome outcome = run(scoring("model"));
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.all(), AllOf(HasSubstr("not finite"), Not(HasSubstr("accuracy"))));
}

// Each line's number, and its log-probabilities.
std::map<int, std::vector<double>> word_probs_in(const std::string& output) {
  std::map<int, std::vector<double>> samples;
  for (const std::string& line : lines_of(output)) {
    EXPECT_THAT(line, testing::MatchesRegex("[0-9]+ ([^ \t]+ \\[-[0-9]+\\.[0-9]{6}\\]\t?)+"));
    EXPECT_FALSE(samples.contains(std::stoi(line))) << line;
    for (const std::string& word : split(line, '\t'))
      samples[std::stoi(line)].push_back(std::stod(word.substr(word.rfind('[') + 1)));
  }
  return samples;
}

std::string printing(const std::string& more) {
  return fmt::format(
      "eval data --gen-subset valid --path plain --output-word-probs --metrics-file scores --threads 1 {} {}",
      device_flags(), more);
}

TEST_F(ChoicesOnDevice, WordProbsAreThoseOfTransformersOnAnyLayout) {
  const Json expected = json("expected.json")["words"];
  write_file(dir_ / "text", "we meet by the north gate\n" + expected["text"].get<std::string>() + "\nso be it\nyes\n");
  prepare("--model plain --documents lines");
  const std::string command = printing("--sample-break-mode eos --batch-size 1");
  const std::string output = succeed(command).output;
  EXPECT_THAT(word_probs_in(output).at(1),
              Pointwise(DoubleNear(1e-4), expected["log_probabilities"].get<std::vector<double>>()));
  EXPECT_THAT(output, HasSubstr("\t</s> [-"));
  EXPECT_EQ(succeed(command, "1+2").output, output);
}

TEST_F(Choices, WordProbsAddUpToTheLossHoweverSamplesAreCut) {
  write_file(dir_ / "text", sample_text(12, 3));
  prepare("--model plain --documents lines");
  for (const char* flags :
       {"--tokens-per-sample 7", "--tokens-per-sample 64 --isolate-documents",
        "--tokens-per-sample 16 --context-window 5", "--tokens-per-sample 256 --sample-break-mode complete"}) {
    const auto samples = word_probs_in(succeed(printing(flags)).output);
    EXPECT_EQ(samples.rbegin()->first + 1, std::ssize(samples)) << flags;
    std::vector<double> all;
    for (const auto& [number, values] : samples) all.insert(all.end(), values.begin(), values.end());
    const Metric total = read_metrics(dir_ / "scores", "valid").back();
    EXPECT_EQ(static_cast<double>(all.size()), total["tokens"]) << flags;
    EXPECT_NEAR(-std::reduce(all.begin(), all.end()) / total["tokens"] / std::numbers::ln2, total["loss"], 1e-6)
        << flags;
  }
}

}  // namespace
}  // namespace weft::test
