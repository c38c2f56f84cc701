// A model's start and end tokens reach its training, its scores, its resumed runs and its export.

#include "pretrained.hpp"

namespace weft::test {
namespace {

TEST_F(Pretrained, TheStartTokenBeginsEachDocumentInScoring) {
  make_twin();
  prepare("--bpe hf --tokenizer-json plain/tokenizer.json --documents lines");
  EXPECT_NE(loss("model"), loss("plain"));
  for (const char* flags : {"--tokens-per-sample 7", "--sample-break-mode eos", "--sample-break-mode complete",
                            "--tokens-per-sample 16 --context-window 5"}) {
    EXPECT_EQ(loss("model", flags), loss("twin", flags)) << flags;
  }
}

TEST_F(Pretrained, TheStartTokenBeginsEachDocumentInTrainingAndAfterResuming) {
  make_twin();
  prepare("--model model --documents lines");
  succeed(tuning("twin", "twin.run", 4));
  succeed(tuning("model", "run", 2));
  fs::rename(dir_ / "model", dir_ / "gone");
  succeed(tuning("model", "run", 4));
  EXPECT_EQ(column(metrics("run", "update"), "loss"), column(metrics("twin.run", "update"), "loss"));
  EXPECT_EQ(metrics("run", "valid").back()["loss"], metrics("twin.run", "valid").back()["loss"]);
}

TEST_F(Pretrained, ADocumentThatSpellsTheStartTokenGetsNoSecond) {
  write_file(dir_ / "text", "bring a coat");
  prepare("--model model");
  write_file(dir_ / "text", "<|bos|>bring a coat");
  prepare("--model model", "spelled");
  EXPECT_EQ(loss("model", "", "spelled"), loss("model"));
}

TEST_F(Pretrained, SeveralStartTokensAreRefusedInTraining) {
  prepare("--model model");
  patch("model/tokenizer.json", R"({"post_processor": {"special_tokens": {"<|bos|>": {"ids": [270, 271]}}}})");
  expect_refused(tuning("model", "run", 1), "puts 2 tokens before a text");
}

// The checkpoint is of the release that had no start tokens and read no top-level original_max_position_embeddings.
TEST_F(Pretrained, ARunOfTheFirstReleaseGoesOnAsItBegan) {
  patch("model/config.json", R"({"original_max_position_embeddings": 8})");
  prepare("--bpe hf --tokenizer-json model/tokenizer.json --documents lines");
  fs::copy(source_dir() / "tests/checkpoint/format_1/fine_tuning", dir_ / "run");
  EXPECT_THAT(succeed(tuning("model", "run", 3)).all(), HasSubstr("began without the model's start token"));
  succeed(tuning("model", "run", 4));
  EXPECT_THAT(column(metrics("run", "update"), "loss"),
              testing::Pointwise(testing::DoubleNear(1e-4), std::vector{9.038319, 9.190673}));
}

TEST_F(Pretrained, AModelFromScratchKeepsTheStartTokenAndTemplateOfItsData) {
  write_file(dir_ / "model/chat_template.jinja", "{{ messages }}");
  prepare("--model model --documents lines");
  succeed(
      "train data --cpu --threads 1 --arch llama --decoder-layers 1 --decoder-embed-dim 8 --decoder-attention-heads 2 "
      "--decoder-kv-heads 2 --decoder-ffn-embed-dim 8 --tokens-per-sample 16 --batch-size 2 --lr 0.01 --max-update 1");
  succeed("export --path checkpoints/checkpoint_last.h5 --out out");
  const ModelDescription exported = describe_hf_folder(dir_ / "out");
  EXPECT_THAT(prompt_start(exported.model, exported.tokenizers.target), ElementsAre(kBos));
  EXPECT_EQ(json("out/config.json")["bos_token_id"], kBos);
  EXPECT_EQ(read_file(dir_ / "out/chat_template.jinja"), "{{ messages }}");
  EXPECT_NEAR(loss("out", "--tokens-per-sample 16"), metrics("checkpoints", "valid").back()["loss"], 1e-5);
}

TEST_F(Pretrained, TheTokenThatEndedTheDocumentsStopsGenerationAndIsExported) {
  std::string text;
  for (int line = 0; line < 40; ++line) text += "we go\n";
  write_file(dir_ / "text", text);
  patch("model/config.json", R"({"eos_token_id": 5})");
  prepare("--model model --documents lines --eos-token <|eot|>");
  succeed(tuning("model", "run", 60) + " --lr 0.05 --save-interval 100 --disable-validation");
  succeed("export --path run/checkpoint_last.h5 --out out");
  for (const char* path : {"run/checkpoint_last.h5", "out"}) {
    EXPECT_EQ(succeed(fmt::format("generate --cpu --max-len-b 20 --path {}", path), "1", "we\n").output, "we go\n");
  }
  succeed("export --path run/checkpoint_last.h5 --out bare --no-tokenizer");
  for (const char* file : {"out/config.json", "out/generation_config.json", "bare/config.json"}) {
    EXPECT_EQ(json(file)["eos_token_id"], Json({kEos, 5, kEot})) << file;
  }
}

TEST_F(Pretrained, AResumeWithoutTheStartModelKeepsItsFiles) {
  prepare("--bpe hf --tokenizer-json model/tokenizer.json --documents lines");
  const std::string arch =
      "train data --cpu --threads 1 --arch llama --decoder-layers 1 --decoder-embed-dim 8 --decoder-attention-heads 2 "
      "--decoder-kv-heads 2 --decoder-ffn-embed-dim 8 --tokens-per-sample 16 --batch-size 2 --lr 0.01 ";
  succeed(arch + "--max-update 1 --save-dir base");
  succeed("export --path base/checkpoint_last.h5 --out start");
  patch("start/config.json", R"({"pad_token_id": 7})");
  patch("start/generation_config.json", R"({"eos_token_id": [0, 271], "top_k": 3})");
  patch("start/tokenizer_config.json", R"({"chat_template": "turns"})");
  succeed(tuning("start", "run", 1));
  succeed("export --path run/checkpoint_last.h5 --out before");
  EXPECT_EQ(json("before/config.json")["eos_token_id"], Json({kEos, kEot}));

  // The export's tokenizer.json has lost the start token, so it is not the data's.
  expect_refused(arch + "--max-update 2 --save-dir run", "Give --finetune-from-model start as before");
  fs::remove_all(dir_ / "data");
  prepare("--bpe hf --tokenizer-json start/tokenizer.json --documents lines");
  succeed(arch + "--max-update 2 --save-dir run", "2x1");
  succeed(arch + "--max-update 3 --save-dir branch --restore-file run/checkpoint_last.h5");
  succeed("export --path branch/checkpoint_last.h5 --out after");
  ASSERT_EQ(files_in("after"), files_in("before"));
  for (const std::string& name : files_in("before")) {
    if (name == kWeightsFile) continue;
    EXPECT_EQ(read_file(dir_ / "after" / name), read_file(dir_ / "before" / name)) << name;
  }
}

TEST_F(Pretrained, AResumeOnOtherDataKeepsTheEarlierEndToken) {
  prepare("--model model --documents lines --eos-token <|eot|>");
  succeed(tuning("model", "run", 1));
  fs::remove_all(dir_ / "data");
  prepare("--model model --documents lines");
  succeed(tuning("model", "run", 2));
  succeed("export --path run/checkpoint_last.h5 --out out");
  EXPECT_EQ(json("out/generation_config.json")["eos_token_id"], Json({kEos, kEot}));
}

TEST_F(Pretrained, AResumeKeepsTheTokenizerThatWasAttached) {
  fs::create_directory(dir_ / "ids");
  write_file(dir_ / "ids/train.bin", std::string("a\0b\0c\0\0\1", 8));
  succeed("prep --from ids --vocab-size 257 --destdir data");
  succeed(training("run", "--max-update 1 --bpe bytes"));
  succeed(training("run", "--max-update 2"));
  EXPECT_THAT(succeed("generate --cpu --path run/checkpoint_last.h5 --max-len-b 1", "1", "ab\n").output,
              testing::StartsWith("ab"));
}

}  // namespace
}  // namespace weft::test
