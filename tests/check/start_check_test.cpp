// The check before training, with faults planted in the emulator.

#include <fstream>

#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSizes = "--decoder-layers 1 --decoder-embed-dim 32 --decoder-attention-heads 2 --batch-size 2";

class StartCheck : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }

  static std::string train(const std::string& save_dir, const std::string& flags) {
    return fmt::format(
        "train data {} --tokens-per-sample 16 --lr 0.01 --max-update 2 --device cuda --threads 1 --disable-validation "
        "--save-dir {} {}",
        kSizes, save_dir, flags);
  }

  // Rank 1 starts with this variable.
  Outcome run_with_fault(const std::string& variable, const std::string& arguments, int ranks = 2) const {
    Words command{environment("WEFT_MPIEXEC", "mpirun")};
    for (int rank = 0; rank < ranks; ++rank) {
      const std::string start = fmt::format("{} -np 1 env {}", rank > 0 ? ":" : "", rank == 1 ? variable : "");
      for (const Words& part : {words(start), weft_command(arguments)})
        command.insert(command.end(), part.begin(), part.end());
    }
    return Process(command, launch()).finish();
  }

  void expect_stop(const std::string& variable, const std::string& flags, const std::string& pattern,
                   int ranks = 2) const {
    SCOPED_TRACE(variable);
    const Outcome outcome = run_with_fault(variable, train("run", flags), ranks);
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_THAT(outcome.messages(),
                ElementsAre(AllOf(ContainsRegex("rank 1 \\([^)]+\\), GPU-01[0-9a-f]{6} \\(.*emulated GPU"),
                                  ContainsRegex(pattern))));
    EXPECT_THAT(outcome.all(), Not(HasSubstr("slower path")));
    EXPECT_FALSE(std::filesystem::exists(dir_ / "run/metrics.jsonl"));
    EXPECT_FALSE(std::filesystem::exists(dir_ / "run/checkpoint_last.h5"));
  }

  // How often the run launches each kernel, or makes each call of a library.
  std::map<std::string, int> launches(const std::string& arguments, const std::string& layout, int checks) {
    const Path trace = dir_ / "trace";
    std::filesystem::remove(trace);
    environment_ = {"WEFT_EMULATOR_TRACE_FILE=" + trace.string(), fmt::format("WEFT_START_CHECK={}", checks)};
    succeed(arguments, layout);
    std::map<std::string, int> counts;
    std::ifstream file(trace);
    for (std::string line; std::getline(file, line);) ++counts[words(line).at(1)];
    return counts;
  }
};

TEST_F(StartCheck, ABrokenKernelOnOneRankStopsTheJob) {
  expect_stop("WEFT_EMULATOR_BROKEN_KERNEL=normalise_backward", "--arch gpt2 --bf16", "'layer norm' in bf16 differs");
  expect_stop("WEFT_EMULATOR_BROKEN_KERNEL=turn_pairs", "--arch llama --fp16", "'rotation' in fp16 differs");
  expect_stop("WEFT_EMULATOR_BROKEN_KERNEL=normalise_heads", "--arch qwen3 --decoder-kv-heads 1 --bf16",
              "'head norm' in bf16 differs");
  expect_stop("WEFT_EMULATOR_BROKEN_KERNEL=attend", "--arch mistral --decoder-kv-heads 1 --sliding-window 5",
              "'windowed attention' in fp32 differs");
  expect_stop("WEFT_EMULATOR_BROKEN_KERNEL=adam_step", "--arch llama", "'Adam' in fp32 differs");
}

TEST_F(StartCheck, MatmulsThatAreWrongOnEveryPathStopTheJob) {
  expect_stop("WEFT_EMULATOR_CUBLAS=wrong", "--arch gpt2 --bf16", "'attention input' in bf16 differs");
}

TEST_F(StartCheck, AKernelThatTheModelDoesNotUseMayBeBroken) {
  environment_ = {"WEFT_EMULATOR_BROKEN_KERNEL=turn_pairs"};
  EXPECT_THAT(succeed(train("run", "--arch gpt2")).output, ContainsRegex("checked [0-9]+ ops"));
}

TEST_F(StartCheck, OneWrongBitInsideAGroupStopsTheJob) {
  const std::string fault = "WEFT_EMULATOR_BROKEN_COLLECTIVE=";
  expect_stop(fault + "ncclAllGather", "--arch gpt2 --bf16", "all-gather of bf16 within .* the part from rank 2 ", 3);
  expect_stop(fault + "ncclReduceScatter", "--arch gpt2", "reduce-scatter of fp32 within");
  expect_stop(fault + "all-to-all", "--arch gpt2 --reproducible", "all-to-all of fp32 within");
  expect_stop(fault + "all-to-all", "--arch gpt2 --context-parallel 2", "exchange of tokens along the context axis");
  expect_stop(fault + "all-to-all", "--arch mixtral --decoder-kv-heads 1 --expert-parallel 2",
              "exchange of tokens along the expert axis");
}

TEST_F(StartCheck, AWrongSumBetweenReplicasStopsTheJob) {
  const std::string fault = "WEFT_EMULATOR_BROKEN_COLLECTIVE=ncclAllReduce";
  expect_stop(fault, "--arch gpt2 --shard-size 1,2", "all-reduce of fp32 with rank 0 ", 3);
  expect_stop(fault, "--arch gpt2 --shard-size 1 --reproducible", "all-reduce of int64 with rank 0 ");
  expect_stop("WEFT_EMULATOR_BROKEN_COLLECTIVE=ncclAllGather", "--arch gpt2 --shard-size 1 --wire-format int8",
              "all-reduce of fp32 sent as int8 with rank 0 ");
}

// The weights are those of a job in which no rank's library has such an epilogue.
TEST_F(StartCheck, AllRanksGiveUpAnEpilogueThatIsWrongOnOne) {
  const std::string flags = "--arch gpt2 --bf16 --activation-fn gelu_accurate ";
  const Outcome fallen = run_with_fault("WEFT_EMULATOR_CUBLAS=wrong-epilogues", train("fallen", flags));
  ASSERT_EQ(fallen.exit_code, 0) << fallen.all();
  EXPECT_THAT(fallen.all(),
              ContainsRegex("WARNING[^\n]*rank 1 [^\n]*without cuBLASLt's fused GELU and cuBLASLt's fused bias"));
  const Outcome gelu = run_with_fault("WEFT_EMULATOR_CUBLAS=wrong-gelu", train("gelu", flags));
  ASSERT_EQ(gelu.exit_code, 0) << gelu.all();
  EXPECT_THAT(gelu.all(), ContainsRegex("WARNING[^\n]*'MLP input'[^\n]*without cuBLASLt's fused GELU, so"));
  environment_ = {"WEFT_EMULATOR_CUBLAS=no-epilogues"};
  succeed(train("plain", flags), "1x2");
  EXPECT_EQ(final_hash("fallen"), final_hash("plain"));
  EXPECT_NEAR(metrics("gelu", "update").at(1)["loss"], metrics("plain", "update").at(1)["loss"], 0.01);
}

// A kernel or a collective that is added to training, and not to the check, fails here.
TEST_F(StartCheck, RunsAllThatTrainingRunsAndChangesNoBit) {
  int number = 0;
  for (const auto& [layout, flags] : std::vector<std::pair<std::string, std::string>>{
           {"1+2", "--arch gpt2 --bf16 --dropout 0.1 --attention-dropout 0.1 --wire-format int8"},
           {"1", "--arch gpt2 --fp16 --dropout 0 --recompute cheap"},
           {"1+2", "--arch llama --bf16 --decoder-kv-heads 1 --activation-dropout 0.1 --reproducible"},
           {"1+2", "--arch llama --bf16 --update-freq 2 --state-precision bf16 --reduce-precision bf16"},
           {"1", "--arch gpt2 --recompute cheap --unit-size matrix --dropout 0"},
           {"1", "--arch gemma3 --decoder-kv-heads 1 --bf16 --decoder-ffn-embed-dim 48 --sliding-window 5"},
           {"1", "--arch gemma2 --decoder-kv-heads 1 --decoder-ffn-embed-dim 48 --sliding-window 5"},
           {"3x1", "--arch transformer_lm --decoder-input-dim 24 --update-freq 2 --wire-format bf16"}}) {
    SCOPED_TRACE(flags);
    const std::string with = fmt::format("with{}", ++number), without = fmt::format("without{}", number);
    std::map<std::string, int> checked = launches(train(with, flags), layout, 1);
    const std::map<std::string, int> unchecked = launches(train(without, flags), layout, 0);
    EXPECT_GT(unchecked.size(), 10);
    for (const auto& [name, count] : unchecked) {
      if (name == "canary" || name.starts_with("cudnn")) continue;  // these are tried apart
      EXPECT_GT(checked[name], count) << name;
    }
    EXPECT_EQ(final_hash(with), final_hash(without));
  }
}

TEST_F(StartCheck, RefusesASettingThatItDoesNotKnow) {
  environment_ = {"WEFT_START_CHECK=no"};
  const Outcome outcome = run(train("run", "--arch gpt2"));
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("WEFT_START_CHECK is 'no'")));
}

}  // namespace
}  // namespace weft::test
