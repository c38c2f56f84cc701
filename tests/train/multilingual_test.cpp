// Many languages in one model. The cases of MultilingualOnDevice run on the emulator too.

#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "core/text.hpp"
#include "hdf5/archive.hpp"
#include "support/corpora.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

const std::string kPairs = " --lang-pairs en-de,en-fi --encoder-langtok src --decoder-langtok ";

class Multilingual : public ProgramTest {
 protected:
  // The target has a word for each of the source. Nothing in a source tells which language is wanted.
  void write_pair(const std::string& subset, const std::string& language, int count) const {
    std::mt19937 random(count);
    std::string source;
    std::string target;
    for (int line = 0; line < count; ++line) {
      for (auto word = random() % 6, left = 4 + random() % 2; left > 0; --left, word = (word + 1) % 6) {
        source += fmt::format("en{}{}", word, left > 1 ? ' ' : '\n');
        target += fmt::format("{}{}{}", language, word, left > 1 ? ' ' : '\n');
      }
    }
    write_file(dir_ / fmt::format("{}.en-{}.en", subset, language), source);
    write_file(dir_ / fmt::format("{0}.en-{1}.{1}", subset, language), target);
  }

  void SetUp() override {
    write_pair("train", "de", 90);
    write_pair("train", "fi", 10);
    write_pair("valid", "de", 12);
    write_pair("valid", "fi", 7);
    succeed("prep --lang-pairs en-de,en-fi --trainpref train --validpref valid --destdir data");
  }

  static std::string model(const std::string& save_dir) {
    return fmt::format(
        " --arch transformer_tiny --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --share-all-embeddings "
        "--encoder-normalize-before --decoder-normalize-before --max-tokens 96 --lr 0.01 --threads 1 "
        "--no-epoch-checkpoints {} --save-dir {} ",
        device_flags(), save_dir);
  }

  // Of the last validation.
  std::map<std::string, Metric> scores(const std::string& folder) const {
    std::map<std::string, Metric> by_subset;
    for (const Metric& line : metrics(folder, "valid")) by_subset[line.fields.at("subset")] = line;
    return by_subset;
  }

  std::string refusal(const std::string& arguments) const { return refusal_in(run(arguments, "1", "en1\n")); }
};

class MultilingualOnDevice : public Multilingual {};

// The other run has one pair, and its text and dictionary have the tokens where fairseq puts them.
TEST_F(Multilingual, TheTokensAreThoseOfFairseq) {
  const auto marked = [&](const std::string& file, const std::string& language) {
    std::string text;
    for (const std::string& line : split(trim(read_file(dir_ / file)), '\n'))
      text += fmt::format("[{}] {}\n", language, line);
    return text;
  };
  for (const auto& [side, de, fi] : {std::tuple{"x", "en", "en"}, std::tuple{"y", "de", "fi"}}) {
    const auto plain = [&, ending = side](const char* name) { return dir_ / fmt::format("{}.{}", name, ending); };
    write_file(plain("all"),
               marked(fmt::format("train.en-de.{}", de), "de") + marked(fmt::format("train.en-fi.{}", fi), "fi"));
    write_file(plain("de"), marked(fmt::format("valid.en-de.{}", de), "de"));
    write_file(plain("fi"), marked(fmt::format("valid.en-fi.{}", fi), "fi"));
  }
  write_file(dir_ / "dict", read_file(dir_ / "data/dict.en.txt") + "[fi] 1\n[sv] 1\n[en] 1\n[de] 1\n<mask> 1\n");
  write_file(dir_ / "langs",
             "\xEF\xBB\xBF"
             "fi\r\nsv\r\n\r\nen\r\nde");
  succeed("prep -s x -t y --trainpref all --validpref de,fi --srcdict dict --joined-dictionary --destdir plain");

  const std::string whole_epochs = "--dropout 0 --max-tokens 1000 --required-batch-size-multiple 1 --max-update 3 ";
  succeed("train plain" + model("one") + whole_epochs + "--valid-subset valid,valid1");
  succeed("train data" + model("many") + whole_epochs + kPairs +
          "--task translation_multi_simple_epoch --encoder-langtok tgt --lang-dict langs --lang-tok-style mbart");
  EXPECT_THAT(column(metrics("many", "update"), "loss"),
              Pointwise(DoubleNear(1e-4), column(metrics("one", "update"), "loss")));
  const Metric de = scores("one").at("valid");
  const Metric fi = scores("one").at("valid1");
  EXPECT_NEAR(scores("many").at("valid.en-de")["loss"], de["loss"], 1e-4);
  EXPECT_NEAR(scores("many").at("valid.en-fi")["loss"], fi["loss"], 1e-4);
  EXPECT_NEAR(scores("many").at("valid")["loss"],
              (de["loss"] * de["tokens"] + fi["loss"] * fi["tokens"]) / (de["tokens"] + fi["tokens"]), 1e-4);
}

TEST_F(Multilingual, OneModelLearnsBothLanguagesAndEachIsScoredAlikeEverywhere) {
  const std::string bleu = R"( --eval-bleu --eval-bleu-args '{"beam": 2, "max_len_b": 8}' )";
  succeed("train data" + model("run") + kPairs + bleu +
          "--sampling-method uniform --max-epoch 12 --validate-interval 12 --dropout 0 --adam-betas 0.9,0.98 "
          "--lr 0.003 --clip-norm 1");
  const std::map<std::string, Metric> trained = scores("run");
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_THAT(read_file(dir_ / "out/fairseq.flags"),
              AllOf(HasSubstr("translation_multi_simple_epoch"), HasSubstr("--langs=de,en,fi")));
  const std::string eval = "eval data --path out --gen-subset valid --metrics-file eval/metrics.jsonl";
  EXPECT_THAT(succeed(eval + bleu + device_flags(), "1x2").all(), Not(HasSubstr("The model read")));  // all count
  for (const char* subset : {"valid", "valid.en-de", "valid.en-fi"}) {
    for (const char* key : {"nll_loss", "bleu", "chrf"})
      EXPECT_NEAR(scores("eval").at(subset)[key], trained.at(subset)[key], 1e-4) << subset << " " << key;
    EXPECT_GT(trained.at(subset)["bleu"], 50) << subset;
  }
  EXPECT_DOUBLE_EQ(trained.at("valid")["chrf"],
                   (trained.at("valid.en-de")["chrf"] + trained.at("valid.en-fi")["chrf"]) / 2);

  const std::string search = " --path out --beam 2 --max-len-b 8 " + device_flags();
  for (const std::string language : {"de", "fi"}) {
    EXPECT_THAT(succeed(fmt::format("generate data --gen-subset valid --sacrebleu -t {}{}", language, search)).output,
                AllOf(HasSubstr(fmt::format("BLEU = {:.2f} ", trained.at("valid.en-" + language)["bleu"])),
                      Not(HasSubstr("__"))));
    EXPECT_THAT(succeed(fmt::format("generate -t {}{}", language, search), "1", "en1 en2 en3 en4\n").output,
                testing::MatchesRegex(fmt::format("({}[0-5][ \n])+", language)));
  }
  EXPECT_THAT(refusal("generate" + search), HasSubstr("pairs are en-de,en-fi. Choose one"));
  EXPECT_THAT(refusal("generate -s en -t sv" + search), HasSubstr("languages are de, en, fi"));
  EXPECT_THAT(refusal("generate -t de --encoder-langtok tgt" + search), HasSubstr("the model has src"));
  EXPECT_THAT(refusal("export --path out --out hf --format hf"), HasSubstr("Use --format fairseq"));

  // Tuned on one of its pairs, it keeps its tokens.
  succeed("train data -t fi --finetune-from-model out --lr 1e-12 --max-update 1 --max-tokens 96 --save-dir tuned " +
          device_flags());
  EXPECT_NEAR(scores("tuned").at("valid")["nll_loss"], trained.at("valid.en-fi")["nll_loss"], 1e-4);
}

// Each epoch has other sentences of the large pair, and the small one several times.
TEST_F(MultilingualOnDevice, AResumeOnAnotherLayoutChangesNoBit) {
  const std::string flags = kPairs +
                            "--sampling-method temperature --sampling-temperature 2 --virtual-data-size 60 "
                            "--batches-per-update 3 --reproducible --disable-validation ";
  EXPECT_THAT(succeed("train data" + model("plain") + flags + "--max-epoch 3").output,
              AllOf(HasSubstr("en-de: 45 of an epoch's samples, or 75.00%"), HasSubstr("en-fi: 15 of")));
  const std::vector<double> samples = column(metrics("plain", "update"), "bsz");
  EXPECT_EQ(std::reduce(samples.begin(), samples.end()), 3 * 60);
  succeed("train data" + model("moved") + flags + "--max-update 4", "1+2");
  EXPECT_THAT(refusal("train data" + model("moved") + flags + "--max-epoch 3 --sampling-temperature 5"),
              HasSubstr("--sampling-temperature was 2, now 5"));
  succeed("train data" + model("moved") + flags + "--max-epoch 3", "2x1");
  EXPECT_EQ(final_hash("moved"), final_hash("plain"));
}

TEST_F(MultilingualOnDevice, ThePlanCountsTheTokensAndTheSamples) {
  const std::string flags = " data" + model("run") + kPairs + "--sampling-method uniform --max-epoch 1";
  succeed("train" + flags);
  const Json plan = Json::parse(succeed("plan --json" + flags).output);
  EXPECT_EQ(plan["parameters"], metrics("run", "start").at(0)["parameters"]);
  EXPECT_NEAR(plan["total_seconds"].get<double>() / plan["seconds"].get<double>(),
              metrics("run", "end").at(0)["num_updates"], 1e-6);
}

TEST_F(Multilingual, FairseqsExampleRunsOnADataBinInBothDirections) {
  for (const char* language : {"en", "de", "fi"})
    write_file(dir_ / fmt::format("dict.{}.txt", language), "a 1\nb 1\nc 1\n");
  for (const char* name :
       {"train.en-de.en", "train.en-de.de", "train.fi-en.fi", "train.fi-en.en", "valid.fi-en.fi", "valid.fi-en.en"})
    write_data_bin(dir_ / name, {{4, 5, 2}, {6, 2}});
  write_file(dir_ / "lang_list.txt", "de\nen\nfi\n");
  const Outcome outcome = succeed(
      "train . --encoder-normalize-before --decoder-normalize-before --layernorm-embedding --task "
      "translation_multi_simple_epoch --sampling-method temperature --sampling-temperature 1.5 --encoder-langtok src "
      "--decoder-langtok --lang-dict lang_list.txt --lang-pairs de-en,en-de,en-fi --max-update 1" +
      model("run"));
  EXPECT_THAT(outcome.all(), HasSubstr("no split named valid for de-en"));
  EXPECT_EQ(metrics("run", "update").at(0)["wpb"], 3 * 7);
  EXPECT_EQ(scores("run").at("valid.en-fi")["tokens"], 7);
}

TEST_F(Multilingual, OnlyAModelThatReadsNoTokensGoesToTransformers) {
  const std::string arch = "--arch m2m_100 --decoder-embed-dim 32 --disable-validation --max-update 1 ";
  succeed("train data" + model("marked") + arch + kPairs);
  succeed("train data" + model("bare") + arch + "--lang-pairs de-en,fi-en");
  succeed("export --path marked/checkpoint_last.h5 --out marked/out");
  succeed("export --path bare/checkpoint_last.h5 --out bare/out");
  EXPECT_TRUE(fs::exists(dir_ / "marked/out/dict.fi.txt"));
  EXPECT_TRUE(fs::exists(dir_ / "bare/out/config.json"));
}

TEST_F(Multilingual, WhatCannotWorkIsRefusedWithItsCure) {
  write_pair("more", "sv", 5);
  succeed("prep -s en -t sv --trainpref more.en-sv --joined-dictionary --destdir other");
  const std::map<std::string, std::string> cures{
      {"data --task translation_multi_simple_epoch", "--lang-pairs"},
      {"data", "or several with --lang-pairs"},
      {"data --lang-pairs en-de,en-fi", "Add --decoder-langtok or --encoder-langtok tgt"},
      {"data --lang-pairs en-de,en-de", "en-de twice"},
      {"data --lang-pairs en_de", "Write it like en-de"},
      {"data -t de --decoder-langtok", "needs --lang-pairs"},
      {"data -s en" + kPairs, "Leave out --source-lang"},
      {"data --langs en,de" + kPairs, "Add it to --langs"},
      {"data --decoder-langtok --lang-pairs en-de,en-sv", "en-sv"},
      {"data:other --decoder-langtok --lang-pairs en-de,en-sv", "different vocabularies"},
      {"data --sampling-method RoundRobin" + kPairs, "concat"}};
  for (const auto& [flags, cure] : cures)
    EXPECT_THAT(refusal(fmt::format("train {}{} --max-update 1", flags, model("run"))), HasSubstr(cure));
  EXPECT_THAT(refusal("prep --lang-pairs en-de,en-sv --trainpref train --destdir more"), HasSubstr("train.en-sv.en"));
}

TEST_F(Multilingual, AnEpochThatNoHostCouldListIsRefused) {
  EXPECT_THAT(
      refusal("train data" + model("run") + kPairs + "--sampling-method uniform --virtual-data-size 100000000000"),
      HasSubstr("Lower --virtual-data-size"));
}

// The kept file is the export of a narrow model, which was trained once on this fixture's data.
TEST_F(Multilingual, AModelOfFormatThreeStaysReadable) {
  const Path kept = source_dir() / "tests/checkpoint/format_3/languages.safetensors";
  succeed("train data" + model("run") + kPairs + "--max-update 1");
  EXPECT_EQ(hdf5::Archive::open(dir_ / "run/checkpoint_last.h5").get_int("/", "format_version"), 3);
  succeed(fmt::format("eval data --path '{}' --gen-subset valid --metrics-file eval/metrics.jsonl {}", kept.string(),
                      device_flags()));
  EXPECT_THAT(column(metrics("eval", "valid"), "loss"), Pointwise(DoubleNear(1e-4), {3.359194, 2.353045, 5.071788}));
}

// The parameter is a model's folder, and its codes for English, for German and for a language that it lacks.
class AddedLanguage : public ProgramTest, public testing::WithParamInterface<const char*> {};

TEST_P(AddedLanguage, IsLearntBesideAnOldOneAndExported) {
  const Words names = words(GetParam());
  const std::string& english = names[1];
  const std::map<std::string, std::string> translations{{names[2], "sen ali\n"}, {names[3], "kude menee\n"}};
  fs::copy(source_dir() / "tests/interop/pairs" / names[0], dir_ / "model");
  fs::remove(dir_ / "model/generation_config.json");  // which suppresses some of these words
  write_file(dir_ / ("text." + english), "the loom\n");
  for (const auto& [language, text] : translations) write_file(dir_ / ("text." + language), text);
  const std::string pairs = fmt::format(" --lang-pairs {0}-{1},{0}-{2} ", english, names[2], names[3]);
  const std::string prep = "prep --model model --trainpref text --validpref text --destdir data" + pairs;
  EXPECT_THAT(run(prep).errors, AllOf(HasSubstr("no language token"), HasSubstr("--add-langs")));
  succeed(prep + "--add-langs " + names[3]);

  const std::string tuning =
      "train data --finetune-from-model model --lr 0.02 --adam-betas 0.9,0.98 --batch-size 2 --threads 1 --eval-bleu "
      "--validate-interval 1000 --save-interval 1000 --save-dir run " +
      device_flags() + pairs;
  succeed(tuning + "--max-update 2", "1x2");
  succeed(tuning + "--max-update 120");
  const std::vector<Metric> scores = metrics("run", "valid");
  EXPECT_THAT(column({scores.end() - 3, scores.end()}, "chrf"), testing::Each(DoubleNear(100, 1e-6)));

  succeed("export --path run/checkpoint_last.h5 --out out");
  const auto size_in = [&](const char* folder) {
    return Json::parse(read_file(dir_ / folder / "config.json"))["vocab_size"].get<int64_t>();
  };
  EXPECT_EQ(size_in("out"), size_in("model") + 1);
  for (const auto& [language, text] : translations) {
    for (const char* path : {"run/checkpoint_last.h5", "out"}) {
      const std::string command = fmt::format("generate --path {} -s {} -t {} ", path, english, language);
      EXPECT_EQ(succeed(command + device_flags(), "1", "the loom\n").output, text) << path;
    }
  }
  succeed("eval data --path out --gen-subset valid --metrics-file eval/metrics.jsonl " + device_flags() + pairs);
  EXPECT_NEAR(metrics("eval", "valid").back()["loss"], scores.back()["loss"], 1e-4);
}

INSTANTIATE_TEST_SUITE_P(Pretrained, AddedLanguage,
                         testing::Values("m2m_100 en de se", "nllb eng_Latn deu_Latn sme_Latn",
                                         "mbart en_XX de_DE se_NO"),
                         [](const auto& each) { return words(each.param).front(); });

}  // namespace
}  // namespace weft::test
