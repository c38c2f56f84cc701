// The commands of the README and the reference pages.

#include <cstring>

#include "support/manual.hpp"
#include "support/packed.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;

class Manual : public ReaderTest<ProgramTest> {
 protected:
  void SetUp() override {
    write_file(dir_ / "train.txt", sample_text(300, 1));
    write_file(dir_ / "valid.txt", sample_text(20, 2));
  }

  Path llama_ = source_dir() / "tests/interop/hf/llama";
};

TEST_F(Manual, TheReadmeTrainsScoresAndWrites) {
  const std::string output = shell(block_after("README.md", "With your own text"), "--max-update 3 --warmup-updates 1");
  EXPECT_EQ(metrics("checkpoints", "end").at(0)["num_updates"], 3);
  EXPECT_THAT(output, AllOf(HasSubstr("Perplexity"), HasSubstr("\nThe")));
}

TEST_F(Manual, TrainingReportsAndUsesAModel) {
  prepare_data();
  shell(block_after("docs/training.md", "# Training"),
        "--decoder-layers 1 --decoder-embed-dim 48 --tokens-per-sample 32 --tokens-per-update 512 --max-update 3 "
        "--warmup-updates 1");
  EXPECT_THAT(shell(block_after("docs/evaluation.md", "# Evaluation")),
              AllOf(HasSubstr("Perplexity"), HasSubstr("\nThe meaning of")));
  EXPECT_THAT(shell(block_after("docs/evaluation.md", "# Multiple choice")), HasSubstr(R"({"line":2,"answer":0,)"));
  copy(dir_ / "checkpoints/metrics.jsonl", "runs/linear/metrics.jsonl");
  copy(dir_ / "checkpoints/metrics.jsonl", "runs/cosine/metrics.jsonl");
  shell(block_after("docs/training.md", "## Logs and pictures"));
  EXPECT_THAT(read_file(dir_ / "report.html"), AllOf(HasSubstr("linear"), HasSubstr("cosine")));
}

TEST_F(Manual, TheDeckTrains) {
  prepare_data();
  copy(dir_ / "data", "corpora/wiki");
  write_file(dir_ / "run.deck", block_after("docs/training.md", "## Decks"));
  shell("weft train --input run.deck",
        "--decoder-layers 1 --decoder-embed-dim 48 --tokens-per-sample 32 --batch-size 2 --lr 0.01 --max-update 2");
  EXPECT_EQ(metrics("checkpoints", "end").at(0)["num_updates"], 2);
}

TEST_F(Manual, TheRecipeBranchesAndIsExtended) {
  prepare_data(1000);
  const std::string smaller =
      "--decoder-layers 1 --decoder-embed-dim 16 --decoder-head-dim 8 --decoder-ffn-embed-dim 16 "
      "--tokens-per-sample 8 --batch-size 1 --batches-per-update 1 ";
  shell(block_after("docs/guides/pretrain.md", "## Choosing the length"), smaller);
  EXPECT_EQ(metrics("short", "update").size(), 50);
  EXPECT_EQ(metrics("trunk", "update").size(), 400);
}

TEST_F(Manual, ARunGoesBackToAKeptCheckpoint) {
  prepare_data();
  succeed(training("checkpoints", "--max-update 2 --save-interval-updates 1 --disable-validation"));
  fs::rename(dir_ / "checkpoints/checkpoint_1_1.h5", dir_ / "checkpoints/checkpoint_1_4000.h5");
  std::string commands = block_after("docs/failures.md", "## Divergence");
  for (size_t at = 0; (at = commands.find("train ...")) != std::string::npos;) {
    commands.replace(at, std::strlen("train ..."), training("checkpoints", "--max-update 3 --disable-validation"));
  }
  shell(commands);
  EXPECT_THAT(column(metrics("checkpoints", "update"), "num_updates"), testing::ElementsAre(1, 2, 2, 3, 2, 3));
}

// The host's figures include the program itself, whose size depends on the build.
TEST_F(Manual, ThePlanEndsAsShown) {
  const std::string output = shell(block_after("docs/memory.md", "# Layouts and memory"));
  for (const std::string& line : split(block_after("docs/memory.md", "It ends like this"), '\n')) {
    EXPECT_THAT(output, HasSubstr(line.starts_with("  host ") ? "\n  host " : line + "\n"));
  }
}

TEST_F(Manual, AHuggingFaceModelIsTunedAndExported) {
  copy(llama_, "smol");
  shell(block_after("docs/models.md", "## Fine-tuning"), "--tokens-per-sample 32 --max-update 2");
  EXPECT_THAT(files_in("tuned"), IsSupersetOf({"config.json", "model.safetensors", "tokenizer.json"}));
  for (const char* folder : {"checkpoints", "data"}) fs::remove_all(dir_ / folder);
  shell(block_after("docs/terms.md", "# Weft for users"), "--tokens-per-sample 32 --max-update 2 --warmup-updates 1");
  EXPECT_EQ(metrics("checkpoints", "end").at(0)["num_updates"], 2);
  fs::remove_all(dir_ / "checkpoints");
  shell(block_after("docs/fine-tuning.md", "# LoRA"), "--tokens-per-sample 32 --max-tokens 64 --max-update 2");
  EXPECT_THAT(files_in("adapter"), Contains("adapter_config.json"));
}

TEST_F(Manual, CheckpointsAreAveraged) {
  prepare_data(10);
  succeed(training("checkpoints", "--max-epoch 9"));
  shell(block_after("docs/models.md", "## Exporting"));
  EXPECT_THAT(files_in("model"), Contains("model.safetensors"));
}

TEST_F(Manual, TextIsPreparedAndTokenFilesAreConverted) {
  WEFT_REQUIRE_SHARED();
  const Path corpora = shared_dir() / "data";
  copy(dir_ / "train.txt", "wiki.train.tokens");
  copy(dir_ / "valid.txt", "wiki.valid.tokens");
  copy(llama_, "SmolLM2");
  const std::string line = R"({"text": "Some text."})";
  write_file(dir_ / "held-out.jsonl", line);
  fs::create_directory(dir_ / "crawl");
  write_file(dir_ / "crawl/part-1.jsonl.zst", pack(".zst", line));
  shell(block_after("docs/data.md", "## Preparing text"));

  copy(corpora / "gpt2-bpe", ".");
  copy(dir_ / "dict.txt", "data-bin/wikitext-103/dict.txt");
  for (const std::string ending : {".bin", ".idx"}) {  // any ids will do
    copy(corpora / ("fairseq-data-bin/data-bin/train.ak-en.en" + ending), "data-bin/wikitext-103/train" + ending);
  }
  fs::create_directory(dir_ / "fineweb10B");
  write_file(dir_ / "fineweb10B/train.bin", "two ids each");
  shell(block_after("docs/data.md", "## Converting token files"));
  for (const char* name : {"wiki", "crawl", "wikitext-103", "fineweb"}) {
    EXPECT_THAT(files_in(fmt::format("data/{}", name)), Contains("train.h5"));
  }
}

TEST_F(Manual, OneModelTranslatesIntoTwoLanguages) {
  WEFT_REQUIRE_SHARED();
  copy(shared_dir() / "data/tatoeba-en-fi", ".");
  copy(shared_dir() / "data/multi30k", ".");
  shell(R"(for side in en de; do mv valid.$side train.en-de.$side; head -n 2 test.$side > valid.en-de.$side; done
           for side in en fi; do mv pairs.$side train.en-fi.$side; head -n 2 train.en-fi.$side > valid.en-fi.$side; done)");
  EXPECT_THAT(shell(block_after("docs/translation.md", "## Many languages"),
                    "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --max-update 2"),
              testing::ContainsRegex("valid.en-fi: Loss .* BLEU: .* chrF: "));
}

}  // namespace
}  // namespace weft::test
