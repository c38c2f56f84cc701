// The README's job on two hosts, and the guide to pretraining from start to end on a real Slurm.

#include "cluster.hpp"
#include "support/manual.hpp"
#include "support/packed.hpp"

namespace weft::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

using ReadmeOnHosts = ReaderTest<ClusterTest>;

// The second host has neither the reader's PATH nor any other of their variables.
TEST_F(ReadmeOnHosts, TrainsOnBoth) {
  write_file(dir_ / "train.txt", sample_text(300, 1));
  write_file(dir_ / "valid.txt", sample_text(20, 2));
  put_on_path("weft", fmt::format(R"(exec '{}' "$@")", weft_program()));
  put_on_path(
      "mpirun",
      fmt::format(R"(shift 4; exec '{}' -np 2 --host a,b "$@" --max-update 2 --warmup-updates 1 --threads 1 {})",
                  tool("run.sh")[0], device_flags()));
  shell(block_after("README.md", "With your own text"));
  EXPECT_EQ(metrics("checkpoints", "start").at(0).fields.at("shard_sizes"), "[1,1]");
}

class GuideOnSlurm : public ReaderTest<ClusterTest> {
 protected:
  void SetUp() override {
    ClusterTest::SetUp();
    if (!IsSkipped() && !HasFailure()) start_slurm();
  }
};

TEST_F(GuideOnSlurm, AModelIsPretrained) {
  const auto step = [&](const std::string& heading) {
    // The test hosts have no GPUs, and the text is too small for so many ids.
    std::string commands = block_after("docs/guides/pretrain.md", heading);
    for (const auto& [from, to] : {std::pair<std::string, std::string>{"8 --gpus-per-node 8", "1 --wait --output=log"},
                                   {"mpirun -np 16 ", ""},
                                   {"49152", "300"},
                                   {"deck data", "deck data $SMALLER"}}) {
      for (size_t at = 0; (at = commands.find(from, at)) != std::string::npos; at += to.size())
        commands.replace(at, from.size(), to);
    }
    return shell(commands,
                 "--decoder-layers 1 --decoder-embed-dim 16 --decoder-head-dim 8 --decoder-ffn-embed-dim 16 "
                 "--tokens-per-sample 16 --batch-size 1 --tokens-per-update 32 --max-update 3 --warmup-updates 1 "
                 "--decay-updates 1 --threads 1",
                 tool("slurm.sh"));
  };
  const auto as_json = [](const std::string& text) {
    std::string lines;
    for (const std::string& line : split(trim(text), '\n')) lines += fmt::format("{{\"text\": \"{}\"}}\n", line);
    return lines;
  };
  std::filesystem::create_directory(dir_ / "corpus");
  write_file(dir_ / "corpus/part.jsonl.zst", pack(".zst", as_json(sample_text(1000, 1))));
  write_file(dir_ / "held-out.jsonl", as_json(sample_text(5, 2)));

  step("## Prepare");
  EXPECT_THAT(step("## Plan"), HasSubstr("Recommended"));
  step("## Check the cluster");
  EXPECT_EQ(metrics("checkpoints", "start").at(0).fields.at("shard_sizes"), "[1,1]");
  EXPECT_THAT(step("## Watch it"), HasSubstr("checkpoint_last.h5"));
  EXPECT_THAT(files_in("model"), Contains("config.json"));
}

}  // namespace
}  // namespace weft::test
