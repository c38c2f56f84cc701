// transformers' encoder-decoders in and out, against what tests/peers/compare_encoder_decoders.py recorded.

#include <nlohmann/json.hpp>
#include <numbers>

#include "core/text.hpp"
#include "corpus/parallel_corpus.hpp"
#include "interop/model_file.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;

class RecordedPair : public ProgramTest {
 protected:
  void use(const std::string& name) {
    const Path cases = source_dir() / "tests/interop/pairs";
    std::filesystem::copy(cases / name, dir_ / "model");
    expected_ = Json::parse(read_file(cases / (name + ".json")));
    const Words languages = expected_["languages"];
    write_file(dir_ / ("text." + languages[0]), lines("sources"));
    write_file(dir_ / ("text." + languages[1]), lines("targets"));
    direction_ = fmt::format(" -s {} -t {} ", languages[0], languages[1]);
    succeed("prep --model model --trainpref text --testpref text --destdir data" + direction_);
  }

  std::string lines(const char* key) const { return join(expected_[key].get<Words>(), "\n") + "\n"; }

  std::string fine_tuning() const {
    return fmt::format("train data --finetune-from-model model {} --save-dir run --metrics-file run/metrics.jsonl {}",
                       expected_["training"].get<std::string>(), device_flags());
  }

  double nats(const std::string& model, const std::string& data = "data") const {
    succeed(fmt::format("eval {} --path {} --metrics-file scores {}", data, model, device_flags()));
    return read_metrics(dir_ / "scores", "valid").back()["loss"] * std::numbers::ln2;
  }

  void edit(const std::string& file, const Json& keys) const {
    Json json = Json::parse(read_file(dir_ / "model" / file));
    json.update(keys);
    write_file(dir_ / "model" / file, json.dump());
  }

  std::string refusal(const std::string& arguments, const std::string& input = "a\n") const {
    return refusal_in(run(arguments, "1", input));
  }

  Json expected_;
  std::string direction_;
};

class HfPair : public RecordedPair, public testing::WithParamInterface<std::string> {};

TEST_P(HfPair, IsPreparedSearchedTrainedAndExportedAsInTransformers) {
  use(GetParam());
  const ParallelCorpus corpus = open_parallel_corpus(dir_ / "data", "test", {});
  for (const Corpus* side : {corpus.source.get(), corpus.target.get()}) {
    std::vector<int32_t> ids(side->info().tokens);
    side->read_tokens(0, ids);
    EXPECT_EQ(Json(ids), expected_[side == corpus.source.get() ? "source_ids" : "target_ids"]);
  }
  EXPECT_EQ(succeed("generate --path model" + direction_ + device_flags(), "1", lines("sources")).output,
            lines("translations"));

  succeed(fine_tuning(), "1+2");
  const std::vector<double> losses = column(metrics("run", "update"), "loss");
  ASSERT_EQ(losses.size(), 3);
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(losses[i] * std::numbers::ln2, expected_["losses"][i].get<double>(), 5e-5);
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_NEAR(nats("out"), expected_["trained"].get<double>(), 5e-5);
}

INSTANTIATE_TEST_SUITE_P(Recorded, HfPair,
                         testing::Values("bart", "mbart", "mbart50", "m2m_100", "nllb", "marian", "marian_apart"),
                         [](const auto& each) { return each.param; });

TEST_F(RecordedPair, AFlagForTheLengthKeepsTheForcedEndFree) {
  use("marian");
  const std::string search = "generate --path model --cpu --tagged";
  EXPECT_EQ(succeed(search + " --max-len-b 10", "1", lines("sources")).output,
            succeed(search, "1", lines("sources")).output);
}

TEST_F(RecordedPair, WhatWeftLacksIsRefusedByName) {
  use("bart");
  edit("generation_config.json", {{"repetition_penalty", 1.2}});
  EXPECT_THAT(refusal("generate --path model --cpu"), HasSubstr("repetition_penalty is 1.2"));
  succeed("generate --path model --cpu --no-generation-config --max-len-b 3", "1", "a\n");
  EXPECT_THAT(refusal("train data --arch transformer_tiny --lr 1 --max-update 1 --batch-size 1 --cpu"),
              HasSubstr("start or language tokens"));
  edit("config.json", {{"decoder_layerdrop", 0.1}});
  EXPECT_THAT(refusal(fine_tuning()), HasSubstr("decoder_layerdrop is 0.1"));
  EXPECT_THAT(refusal(fine_tuning() + " --encoder-layerdrop 0"), HasSubstr("--decoder-layerdrop 0"));
  succeed(fine_tuning() + " --decoder-layerdrop 0");
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_EQ(Json::parse(read_file(dir_ / "out/config.json"))["decoder_layerdrop"], 0);
  edit("config.json", {{"architectures", {"BartForCausalLM"}}});
  EXPECT_THAT(refusal("eval data --path model --cpu"), HasSubstr("BartForConditionalGeneration"));
}

TEST_F(RecordedPair, LanguagesComeFromTheFlagsOrTheCheckpoint) {
  use("nllb");
  EXPECT_THAT(refusal("generate --path model --cpu -s eng_Latn"), HasSubstr("needs --target-lang"));
  EXPECT_THAT(refusal("generate --path model --cpu -s t -t fin_Latn"), HasSubstr("no language token t."));
  succeed(fine_tuning());
  const auto tagged = [&](const std::string& flags) {
    return succeed("generate --tagged --cpu --path run/checkpoint_last.h5" + flags, "1", "the loom\n").output;
  };
  EXPECT_EQ(tagged(""), tagged(direction_));
  EXPECT_NE(tagged(""), tagged(" -t deu_Latn"));
  edit("tokenizer_config.json", {{"tokenizer_class", "MBartTokenizer"}});  // which puts the language last
  EXPECT_THAT(refusal("eval data --path model --cpu"), HasSubstr("was not made with the tokenizer"));
}

TEST_F(RecordedPair, ANewLanguageGetsTheMeanRowAndNoBias) {
  use("mbart50");
  const int64_t size = Json::parse(read_file(dir_ / "model/config.json"))["vocab_size"];
  Json added = Json::parse(read_file(dir_ / "model/tokenizer.json"))["added_tokens"];
  added.push_back(added.front());
  added.back().update({{"id", size}, {"content", "se_NO"}});
  edit("tokenizer.json", {{"added_tokens", added}});
  std::filesystem::copy(dir_ / "text.fi_FI", dir_ / "text.se_NO");
  std::filesystem::remove_all(dir_ / "data");
  succeed("prep --model model --trainpref text --destdir data -s en_XX -t se_NO");
  succeed(fine_tuning());
  succeed("export --path model --out start");
  succeed("export --path run/checkpoint_last.h5 --out out");
  const auto values_of = [&](const char* folder, const char* name, int64_t count) {
    std::vector<float> values(count);
    TensorFiles(dir_ / folder / "model.safetensors").read({name}, 1, 0, values);
    return values;
  };
  std::vector<float> bias = values_of("model", "final_logits_bias", size);
  bias.push_back(0);
  EXPECT_EQ(values_of("out", "final_logits_bias", size + 1), bias);
  const int64_t width = 12;
  const std::vector<float> table = values_of("start", "model.encoder.embed_tokens.weight", (size + 1) * width);
  double sum = 0;
  for (int64_t row = 0; row < size; ++row) sum += table[row * width];
  EXPECT_NEAR(table[size * width], sum / static_cast<double>(size), 1e-6);
}

TEST_F(RecordedPair, ANewLanguageOnASpareRowGetsTheMeanRow) {
  use("m2m_100");
  const int64_t size = Json::parse(read_file(dir_ / "model/config.json"))["vocab_size"];
  const int64_t id = size - 2;
  const int64_t width = 12;
  Json added = Json::parse(read_file(dir_ / "model/tokenizer_config.json"))["added_tokens_decoder"];
  added[std::to_string(id)] = {{"content", "__se__"}, {"special", true}};
  edit("tokenizer_config.json", {{"added_tokens_decoder", added}});
  std::filesystem::copy(dir_ / "text.de", dir_ / "text.se");
  std::filesystem::remove_all(dir_ / "data");
  succeed("prep --model model --trainpref text --destdir data -s en -t se");
  succeed(fine_tuning() + " --new-tokens __se__ --lr 1e-9");
  succeed("export --path run/checkpoint_last.h5 --out out");
  std::vector<float> before(size * width), after(size * width);
  TensorFiles(dir_ / "model/model.safetensors").read({"model.shared.weight"}, 1, 0, before);
  TensorFiles(dir_ / "out/model.safetensors").read({"model.shared.weight"}, 1, 0, after);
  double sum = 0;
  for (int64_t row = 0; row < size; ++row) sum += row == id ? 0 : before[row * width];
  EXPECT_NEAR(after[id * width], sum / static_cast<double>(size - 1), 1e-6);
  EXPECT_NEAR(after.back(), before.back(), 1e-6);
}

TEST_F(RecordedPair, AnAdapterLearnsOneAddedLanguageButNotTwo) {
  use("m2m_100");
  std::filesystem::copy(dir_ / "text.de", dir_ / "text.se");
  const auto prepare = [&](const std::string& languages) {
    std::filesystem::remove_all(dir_ / "data");
    succeed("prep --model model --trainpref text --testpref text --destdir data -s en -t se --add-langs " + languages);
  };
  prepare("se,smn");
  EXPECT_THAT(refusal(fine_tuning() + " --lora-rank 2"), HasSubstr("2 tokens or languages are new"));
  prepare("se");
  succeed(fine_tuning() + " --lora-rank 2 --max-update 1");
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_NEAR(nats("run/checkpoint_last.h5"), nats("out"), 1e-5);
  EXPECT_THAT(refusal("export --path run/checkpoint_last.h5 --format peft --out peft"), HasSubstr("added language"));
  std::filesystem::rename(dir_ / "model", dir_ / "moved");
  succeed(fine_tuning() + " --lora-rank 2 --max-update 2 --base-model moved");
}

TEST_F(RecordedPair, AFolderWithNoTokenizerSettingsGetsNoneInItsExport) {
  use("bart");
  std::filesystem::remove(dir_ / "model/tokenizer_config.json");
  EXPECT_THAT(succeed("export --path model --out out").all(), testing::Not(HasSubstr("left out")));
  EXPECT_THAT(files_in("out"), testing::Contains("tokenizer.json"));
  EXPECT_THAT(files_in("out"), testing::Not(testing::Contains("tokenizer_config.json")));
}

TEST_F(RecordedPair, AnMbartFromRandomWeightsStartsWithItsLanguageInTransformersToo) {
  use("mbart");
  succeed(
      "train data --arch mbart_base --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 24 --decoder-embed-dim "
      "24 "
      "--encoder-attention-heads 2 --decoder-attention-heads 2 --lr 0.01 --max-update 1 --batch-size 4 --cpu");
  succeed("export --path checkpoints/checkpoint_last.h5 --out out");
  for (const char* file : {"config.json", "generation_config.json"})
    EXPECT_EQ(Json::parse(read_file(dir_ / "out" / file))["decoder_start_token_id"], expected_["target_ids"].back());
}

TEST_F(RecordedPair, ValidationSearchesAsGenerateDoes) {
  use("mbart");
  write_file(dir_ / "text.fi_FI", lines("translations"));
  succeed("prep --model model --trainpref text --validpref text --destdir own" + direction_);
  succeed(
      "train own --finetune-from-model model --lr 1e-9 --max-update 1 --batch-size 4 --eval-bleu --cpu --save-dir run "
      "--metrics-file run/metrics.jsonl");
  EXPECT_NEAR(metrics("run", "valid").back()["chrf"], 100, 1e-6);
}

TEST_F(RecordedPair, WeftsOwnModelsGoOutInTheFamilyThatExpressesThem) {
  use("bart");
  succeed(
      "prep --trainpref text --testpref text --destdir own --bpe sentencepiece --vocab-size 32 --joined-dictionary" +
      direction_);
  std::filesystem::remove_all(dir_ / "data");
  std::filesystem::rename(dir_ / "own", dir_ / "data");
  const std::string pre_norm = " --encoder-normalize-before --decoder-normalize-before";
  const std::string learned = " --encoder-learned-pos --decoder-learned-pos --layernorm-embedding";
  const auto exporting = [&](const std::string& name, const std::string& flags) {
    succeed(
        fmt::format("train data --arch transformer_tiny --lr 0.01 --max-update 1 --batch-size 4 --cpu --save-dir {} {}",
                    name, flags));
    return fmt::format("export --format hf --path {0}/checkpoint_last.h5 --out {0}/out", name);
  };
  for (const auto& [family, flags] : std::map<std::string, std::string>{
           {"marian", ""}, {"m2m_100", pre_norm}, {"bart", learned}, {"mbart", pre_norm + learned}}) {
    succeed(exporting(family, flags));
    EXPECT_EQ(ModelFile(dir_ / family / "out").description()->model.family, family);
    succeed(fmt::format("prep --model {0}/out --testpref text --destdir {0}/data {1}", family, direction_));
    EXPECT_EQ(nats(family + "/out", family + "/data"), nats(family + "/checkpoint_last.h5"));
  }
  EXPECT_THAT(refusal(exporting("mixed", "--decoder-normalize-before")), HasSubstr("--encoder-normalize-before"));
}

}  // namespace
}  // namespace weft::test
