// Bad input gives one clear message and exit code 2, on every rank, and harms nothing.

#include "hdf5/archive.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class BadInput : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }

  void expect_refused(const std::string& flags, const Words& phrases, const std::string& layout = "1") {
    SCOPED_TRACE(flags);
    expect_refusal(run(training("run", "--max-update 2 " + flags), layout), phrases);
    EXPECT_FALSE(fs::exists(dir_ / "run" / "checkpoint_last.h5"));
  }

  // A token file as another program would write it.
  void write_tokens(const std::vector<uint16_t>& tokens) const {
    const Path path = dir_ / "data" / "train.h5";
    hdf5::Archive archive = hdf5::Archive::create(path);
    archive.set_int("/", "vocab_size", 56);
    const int64_t offset = archive.create_dataset("/tokens", hdf5::Type::u16, {std::ssize(tokens)});
    archive.close();
    File(path, File::Mode::update).write_at(offset, std::as_bytes(std::span(tokens)));
  }
};

TEST_F(BadInput, MissingTruncatedOrForeignData) {
  const Path file = dir_ / "data" / "train.h5";
  fs::resize_file(file, fs::file_size(file) / 2);
  expect_refused("", {"train.h5", "truncated"}, "2x2");
  write_file(file, sample_text(500, 1));
  expect_refused("", {"train.h5", "HDF5"}, "2x2");
  fs::remove(file);
  expect_refused("", {"train"}, "2x2");
}

TEST_F(BadInput, AnIdPastTheVocabularyThatOneRankReads) {
  std::vector<uint16_t> tokens(200'000, 5);
  tokens[77'777] = 56;
  write_tokens(tokens);
  expect_refused("--disable-validation --batch-size 100 --update-freq 50", {"train.h5", "56"}, "1+2");
}

TEST_F(BadInput, IdsPastTheVocabularyThatAllRanksRead) {
  write_tokens(std::vector<uint16_t>(5000, 999));
  expect_refused("--disable-validation", {"train.h5", "999"}, "2x2");
}

// The changed id is still in the vocabulary.
TEST_F(BadInput, ADamagedTokenFile) {
  succeed(training("model", "--max-update 1"));
  for (const char* name : {"train.h5", "valid.h5"}) {
    const Path path = dir_ / "data" / name;
    const int64_t place = *hdf5::Archive::open(path).describe("/tokens").offset;
    const std::byte other{read_file(path)[place] == 5 ? uint8_t{6} : uint8_t{5}};
    File(path, File::Mode::update).write_at(place, {&other, 1});
  }
  expect_refusal(run(training("run", "--max-epoch 1 --disable-validation"), "1+2"), {"train.h5 is damaged", "digest"});
  expect_refusal(run("eval data --cpu --path model/checkpoint_last.h5 --gen-subset valid", "1x2"),
                 {"valid.h5 is damaged", "of /tokens"});
}

TEST_F(BadInput, AnEmptyCorpus) {
  write_file(dir_ / "empty.txt", "");
  expect_refusal(run("prep --trainpref empty.txt --destdir none", "1x2"), {"empty.txt"});
  write_tokens({});
  expect_refused("", {"train.h5"}, "1x2");
}

TEST_F(BadInput, PrepOverwritesNothing) {
  const std::string before = read_file(dir_ / "data" / "train.h5");
  expect_refusal(run("prep --trainpref valid.txt --destdir data"), {"data"});
  EXPECT_EQ(read_file(dir_ / "data" / "train.h5"), before);
}

TEST_F(BadInput, FlagsOnSeveralRanks) {
  expect_refused("--max-updats 3", {"--max-updats", "Did you mean --max-update?"}, "2x2");
  expect_refused("--decoder-attention-heads 5", {"--decoder-attention-heads 5", "--decoder-embed-dim 24"}, "2x2");
  EXPECT_FALSE(fs::exists(dir_ / "run"));
}

TEST_F(BadInput, Flags) {
  expect_refused("--lr fast", {"--lr fast", "not a number"});
  expect_refused("--dropout 1", {"--dropout 1", "too large"});
  expect_refused("--batch-size 2.5", {"--batch-size", "whole number"});
  expect_refused("--lr --bf16", {"--lr", "value"});
  expect_refused("--bf16 --fp16", {"--fp16", "--bf16"});
  expect_refused("--adam-betas (0.9, 0.98)", {"--adam-betas"});
  expect_refused("--task masked_lm", {"--task masked_lm", "language_modeling"});
  expect_refused("--arch lstm", {"--arch lstm", "gpt2_xl"});
  expect_refused("--shard-size 2", {"--shard-size 2"});
  expect_refused("--label-smoothing 0.1", {"--criterion"});
  expect_refused("--lr-scheduler inverse_sqrt --warmup-updates 0", {"--warmup-updates"});
  expect_refused("--valid-subset dev", {"dev"});
  expect_refused("--max-target-positions 8", {"--max-target-positions"});
  expect_refused("--after-save 'cp -t /backup'", {"--after-save", "no shell"});
  expect_refused("more-data", {"more-data"});
  expect_refused("--metrics-file=~/metrics", {"--metrics-file", "only a shell expands"});
  expect_refused("--metrics-file=~someone/metrics", {"--metrics-file", "only a shell expands"});
  expect_refusal(run("prep --trainpref train.txt,~/more.txt"), {"--trainpref", "only a shell expands"});
  expect_refusal(run("export --path ~/model.h5 --out out"), {"--path", "only a shell expands"});
  expect_refusal(run("prep --trainpref train.txt --destdir $SCRATCH/data"), {"--destdir", "only a shell expands"});
  write_file(dir_ / "wide.json", std::string("\xFF\xFE{\0", 4));
  expect_refusal(run("prep --trainpref train.txt --bpe hf --tokenizer-json wide.json"),
                 {"wide.json, line 1", "UTF-16"});
  expect_refusal(run("trian"), {"trian"});
  expect_refusal(run("train --arch gpt2 --batch-size 1"), {"DATA"});
}

TEST_F(BadInput, AFlagWithNoEffectIsNoted) {
  EXPECT_THAT(succeed(training("run", "--max-update 1 --power 2")).output, HasSubstr("--power has no effect"));
}

TEST_F(BadInput, AModelThatCannotFit) {
  expect_refused("--decoder-layers 4000 --decoder-embed-dim 65536 --decoder-attention-heads 512",
                 {"memory", "--shard-size"});
}

TEST_F(BadInput, StartWeights) {
  expect_refused("--finetune-from-model absent.h5", {"absent.h5"}, "1x2");
  expect_refused("--finetune-from-model data/train.h5", {"not a Weft checkpoint"});
  write_file(dir_ / "text.safetensors", sample_text(50, 1));
  expect_refused("--finetune-from-model text.safetensors", {"not a safetensors file"});
  succeed(training("other", "--max-update 1 --decoder-layers 2"));
  expect_refused("--finetune-from-model other/checkpoint_last.h5", {"--decoder-layers was 2, now 3"});
}

TEST_F(BadInput, ValidationWithAnotherDictionary) {
  succeed("prep --trainpref train.txt --validpref valid.txt --bpe bytes --destdir bytes");
  fs::rename(dir_ / "bytes" / "valid.h5", dir_ / "data" / "valid.h5");
  expect_refused("", {"valid.h5", "tokenizer"});
}

TEST_F(BadInput, Decks) {
  write_file(dir_ / "bad.deck", "# a comment\nseed = 1\nmax_updat = 3\n");
  expect_refused("--input bad.deck", {"bad.deck, line 3", "--max-update?"});
  write_file(dir_ / "bad.deck", "seed 1\n");
  expect_refused("--input bad.deck", {"line 1", "name = value"});
  write_file(dir_ / "bad.deck", std::string("\xFF\xFEs\0e\0", 6));
  expect_refused("--input bad.deck", {"UTF-16"});
  expect_refused("--input absent.deck", {"absent.deck"});
}

TEST_F(BadInput, AnUnwritableSaveFolderIsFoundBeforeTheFirstUpdate) {
  for (const char* folder : {"train.txt/run", "/proc/sys"}) {
    const Outcome outcome = run(training(folder, "--max-update 2 --log-interval 1"), "1x2");
    expect_refusal(outcome, {"--save-dir", folder});
    EXPECT_THAT(outcome.output, Not(HasSubstr("train_inner")));
  }
}

TEST_F(BadInput, RanksThatDifferInOptionsOrData) {
  const std::string command = training("run", "--max-update 2");
  expect_refusal(
      Process(weft_command({{dir_.path(), command}, {dir_.path(), command + " --lr 0.5"}}), launch()).finish(),
      {"rank 1", "--lr", "0.5", "0.01"});
  write_file(dir_ / "other.txt", sample_text(300, 9));
  succeed("prep --trainpref other.txt --validpref valid.txt --srcdict data/dict.txt --destdir b/data");
  expect_refusal(Process(weft_command({{dir_.path(), command}, {dir_ / "b", command}}), launch()).finish(),
                 {"rank 1", "train.h5", "other data"});
}

TEST_F(BadInput, LaunchersThatMpiDoesNotKnow) {
  environment_ = {"SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0"};
  expect_refused("", {"--mpi=pmix"});
  environment_ = {"WORLD_SIZE=8", "RANK=0"};
  expect_refused("", {"mpirun -np 8"});
  environment_ = {"SLURM_NTASKS=4"};  // a lone process in a batch script
  succeed(training("run", "--max-update 1"));
}

TEST_F(BadInput, ALossThatIsNotFiniteLeavesTheWeightsAlone) {
  succeed(training("run", "--max-update 2"));
  const std::string before = read_file(dir_ / "run" / "checkpoint_last.h5");
  const Outcome outcome = run(training("run", "--max-update 9 --lr 1e30"), "1+2");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("of update 4 is not finite")));
  EXPECT_EQ(metrics("run", "update").size(), 3);
  EXPECT_EQ(read_file(dir_ / "run" / "checkpoint_last.h5"), before);
}

}  // namespace
}  // namespace weft::test
