// The whole program with --data-weights.

#include "chat/chat_model.hpp"
#include "hdf5/archive.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Mixing : public ProgramTest {
 protected:
  void SetUp() override {
    prepare_data(100);
    write_file(dir_ / "few.txt", sample_text(4, 3));
    write_file(dir_ / "held.txt", sample_text(5, 4));
    succeed("prep --trainpref few.txt --validpref held.txt --srcdict data/dict.txt --destdir few");
  }

  static std::string train(const std::string& save_dir, const std::string& more, const std::string& data = "data:few") {
    return training(save_dir, "--decoder-layers 1 " + more).replace(0, 10, "train " + data);
  }

  // Over the updates from this one on.
  std::vector<double> tokens_by_corpus(const std::string& save_dir, size_t first = 0) const {
    std::vector<double> sums(2);
    const std::vector<Metric> updates = metrics(save_dir, "update");
    for (const Metric& update : std::span(updates).subspan(first)) {
      const auto tokens = Json::parse(update.fields.at("tokens_by_corpus")).get<std::vector<double>>();
      EXPECT_EQ(tokens.at(0) + tokens.at(1), update["wpb"]);
      std::ranges::transform(sums, tokens, sums.begin(), std::plus());
    }
    return sums;
  }

  // How often each corpus has been read, by the last checkpoint.
  std::vector<double> epochs(const std::string& save_dir) const {
    const Json header = Json::parse(saved(save_dir).read_blob("/header"));
    std::vector<double> all;
    for (const Json& place : header["progress"]["corpora"])
      all.push_back(place["epoch"].get<double>() - 1 + place["sample"].get<double>() / place["samples"].get<double>());
    return all;
  }

  hdf5::Archive saved(const std::string& save_dir) const {
    return hdf5::Archive::open(dir_ / save_dir / "checkpoint_last.h5");
  }

  void expect_refused(const std::string& arguments, const testing::Matcher<std::string>& message) const {
    EXPECT_THAT(refusal_in(run(arguments)), message) << arguments;
  }
};

using MixingOnDevice = Mixing;

TEST_F(Mixing, GivesSharesValidatesEachCorpusAndForetellsRepeats) {
  const std::string command = train("run", "--data-weights 70,30 --batch-size 8 --max-epoch 2");
  const std::string log = succeed(command).output;
  const std::vector<double> tokens = tokens_by_corpus("run");
  EXPECT_NEAR(tokens[1], 0.3 * (tokens[0] + tokens[1]), 16);
  EXPECT_THAT(log, HasSubstr("few: 30% of the tokens in the loss"));
  ASSERT_THAT(log, HasSubstr("the run will have read data "));
  const double foretold = std::stod(log.substr(log.find(" times, few ") + 12));
  EXPECT_GT(foretold, 5);
  EXPECT_NEAR(epochs("run")[1], foretold, 0.05 * foretold);
  EXPECT_EQ(saved("run").get_int("/", "format_version"), 4);
  EXPECT_THAT(succeed("plan" + command.substr(5)).all(), HasSubstr("few: 30% of the tokens in the loss"));

  const std::vector<Metric> all = metrics("run", "valid");
  const std::span valid = std::span(all).last(3);
  EXPECT_EQ(valid[0].fields.at("subset"), "valid");
  EXPECT_EQ(valid[0]["tokens"], valid[1]["tokens"] + valid[2]["tokens"]);
  for (const auto& [corpus, line] : {std::pair{std::string("data"), valid[1]}, {"few", valid[2]}}) {
    EXPECT_EQ(line.fields.at("subset"), "valid." + corpus);
    succeed("eval " + corpus + " --path run/checkpoint_last.h5 --gen-subset valid --metrics-file e/metrics.jsonl " +
            device_flags());
    EXPECT_NEAR(line["loss"], metrics("e", "valid").back()["loss"], 1e-5);
  }
  succeed("report run --out page.html");
  EXPECT_THAT(read_file(dir_ / "page.html"), AllOf(HasSubstr("Loss on valid.data"), HasSubstr("Loss on valid.few")));
}

TEST_F(MixingOnDevice, GivesOneHashOnAnyLayoutAndAcrossAResume) {
  const std::string flags =
      "--data-weights 2,1 --sample-break-mode eos --batch-size 8 --batches-per-update 4 --reproducible --max-update ";
  succeed(train("one", flags + "6"));
  ASSERT_GT(metrics("one", "update").back()["epoch"], 1);
  succeed(train("parts", flags + "2"), "2x2");
  succeed(train("parts", flags + "6"), "1+2");
  EXPECT_EQ(final_hash("parts"), final_hash("one"));
  EXPECT_EQ(tokens_by_corpus("parts"), tokens_by_corpus("one"));
}

TEST_F(Mixing, AResumeTakesNewWeightsSkipsAndResets) {
  succeed(train("whole", "--data-weights 1,1 --max-update 9"));
  succeed(train("run", "--data-weights 1,1 --max-update 4"));
  succeed(train("run", "--data-weights 1,1 --max-update 6 --skip-updates 3"));
  const std::vector<double> before = epochs("run");
  EXPECT_EQ(before, epochs("whole"));

  expect_refused(train("run", "--data-weights 0,1 --max-update 6"), HasSubstr("--data-weights was 1,1, now 0,1"));
  EXPECT_THAT(succeed(train("run", "--data-weights 0,1 --max-update 8")).all(), Not(HasSubstr("WARNING")));
  EXPECT_THAT(tokens_by_corpus("run", 6), ElementsAre(0, testing::Gt(0)));
  EXPECT_THAT(epochs("run"), ElementsAre(before[0], testing::Gt(before[1])));

  succeed(train("run", "--data-weights 1,1 --max-update 17 --reset-dataloader"));
  EXPECT_EQ(epochs("run"), before);
  EXPECT_THAT(succeed(train("run", "--max-update 18")).all(), HasSubstr("no longer mixes its corpora"));
}

TEST_F(Mixing, WithoutWeightsTheFoldersAreOneCorpus) {
  succeed(train("run", "--max-update 1"));
  EXPECT_FALSE(metrics("run", "update").back().fields.contains("tokens_by_corpus"));
  EXPECT_EQ(metrics("run", "valid").size(), 1);
  EXPECT_EQ(saved("run").get_int("/", "format_version"), 1);
}

TEST_F(Mixing, RefusesByNameWhatCannotBeMixed) {
  succeed("prep --trainpref few.txt --destdir alien");
  expect_refused(train("run", "--data-weights 1,1", "data:alien"),
                 AllOf(HasSubstr("data/train.h5"), HasSubstr("alien/train.h5"), HasSubstr("different tokenizers")));
  expect_refused(train("run", "--data-weights 1,1", "data:./data"), HasSubstr("hold the same tokens"));
  expect_refused(train("run", "--data-weights 1,1,1"), HasSubstr("has 3 weights, but DATA has 2 folders"));
  for (const std::string weights : {"0,0", "1,-1", "1,", "1,nan", "half,half"})
    expect_refused(train("run", "--data-weights " + weights), HasSubstr("--data-weights"));
  expect_refused("train data:few --arch transformer --max-tokens 64 --lr 0.1 --data-weights 1,1",
                 HasSubstr("--sampling-method"));
}

// The conversations come second, and still give the model their template.
TEST_F(MixingOnDevice, MixesConversationsWithPlainText) {
  make_base_model(dir_ / "base");
  const std::string turns = "{% for m in messages %}<|head|>{{ m.content }}<|end|>{% endfor %}";
  write_file(dir_ / "own.jinja", turns + "{% if add_generation_prompt %}<|head|>{% endif %}");
  write_file(dir_ / "talk.jsonl", R"({"prompt": "we", "completion": "go on"})"
                                  "\n"
                                  R"({"prompt": "and you", "completion": "stay"})");
  succeed("prep --model base --chat-template own.jinja --documents chat --trainpref talk.jsonl --destdir chat");
  succeed("prep --model base --trainpref few.txt --validpref held.txt --destdir text");
  const Outcome outcome = succeed(
      "train text:chat --data-weights 3,1 --finetune-from-model base --tokens-per-sample 16 --max-tokens 96 --lr 0.01 "
      "--threads 1 --max-update 12 --save-dir run " +
      device_flags());
  EXPECT_THAT(outcome.all(), HasSubstr("chat has no split named valid"));
  const std::vector<double> tokens = tokens_by_corpus("run");
  EXPECT_NEAR(tokens[1], (tokens[0] + tokens[1]) / 4, 16);
  EXPECT_GT(metrics("run", "update").front()["all_wpb"], metrics("run", "update").front()["wpb"]);
  EXPECT_EQ(saved("run").read_blob("/tokenizer/chat_template.jinja"), read_file(dir_ / "own.jinja"));
}

}  // namespace
}  // namespace weft::test
