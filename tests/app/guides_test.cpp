// The guides, each from start to end. That of pretraining needs Slurm, and is in tests/cluster/.

#include "chat/chat_model.hpp"
#include "support/manual.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class Guide : public ReaderTest<ProgramTest> {};

TEST_F(Guide, AModelIsTaughtToChat) {
  const std::string page = "docs/guides/chat.md";
  const std::string smaller = "--tokens-per-sample 64 --batch-size 1 --max-tokens 64";
  make_base_model(dir_ / "smol");
  copy(template_file("plain"), "smol/chat_template.jinja");
  put_on_path("hf", "");
  for (const char* name : {"train.jsonl", "valid.jsonl"}) write_file(dir_ / name, block_after(page, "Put one"));
  EXPECT_THAT(shell(block_after(page, "## Prepare")),
              HasSubstr("Name a colour.<|end|>\\n<|head|>assistant\\n[[Blue.<|end|>]]\\n"));
  shell(block_after(page, "## Train all"), smaller);
  EXPECT_EQ(metrics("checkpoints", "end").at(0)["num_updates"], 3);
  shell("rm -r smol; mv tuned smol");  // which has rows for the template's tokens, as a real chat model does
  shell(block_after(page, "## Or train an adapter"), smaller);
  EXPECT_THAT(files_in("adapter"), Contains("adapter_model.safetensors"));
  EXPECT_THAT(files_in("merged"), Contains("model.safetensors"));
}

TEST_F(Guide, ATranslatorIsTrained) {
  WEFT_REQUIRE_SHARED();
  const std::string page = "docs/guides/translate.md";
  copy(shared_dir() / "data/tatoeba-en-fi", ".");
  shell("for side in en fi; do mv pairs.$side train.$side; head -n 3 train.$side | tee test.$side > valid.$side; done");
  shell(block_after(page, "## Prepare"));
  shell(block_after(page, "## Train"), "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --max-update 2");
  EXPECT_TRUE(metrics("checkpoints", "valid").at(0).fields.contains("bleu"));
  EXPECT_THAT(shell(block_after(page, "## Translate")), HasSubstr("BLEU = "));
  EXPECT_THAT(files_in("model"), Contains("config.json"));

  shell(block_after("docs/translation.md", "## Decoding").insert(0, "cp test.en english.txt\n"));
  EXPECT_EQ(std::ranges::count(read_file(dir_ / "finnish.txt"), '\n'), 3);

  copy(source_dir() / "tests/interop/pairs/marian", "pretrained");
  shell("cp valid.en train.en; cp valid.fi train.fi");
  shell(block_after(page, "## Start from a pretrained"), "--max-update 2");
  EXPECT_EQ(metrics("tuned", "end").at(0)["num_updates"], 2);
}

TEST_F(Guide, AFairseqCommandTrainsOnItsDataBin) {
  WEFT_REQUIRE_SHARED();
  copy(shared_dir() / "reference/lm-gpt3/data-bin", "data-bin");
  EXPECT_THAT(shell(block_after("docs/guides/fairseq.md", "# Come from fairseq"),
                    "--decoder-layers 1 --decoder-ffn-embed-dim 32 --tokens-per-sample 32 --max-tokens 64 "
                    "--max-update 2"),
              HasSubstr("Perplexity"));
  EXPECT_THAT(files_in("model"), AllOf(Contains("fairseq.flags"), Contains("dict.txt")));
}

}  // namespace
}  // namespace weft::test
