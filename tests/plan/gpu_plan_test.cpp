// The memory plan against the emulated GPU, which counts what is allocated on it.

#include <sstream>

#include "core/text.hpp"
#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class GpuPlan : public PlanTest {
 protected:
  void SetUp() override { prepare_data(); }

  static std::string on_gpu(const std::string& save_dir, const std::string& more) {
    return training(save_dir, "--device cuda --max-update 1 --batch-size 1 --disable-validation " + more);
  }

  // Of the fullest rank: Weft's own buffers, and those with NCCL's.
  static std::pair<int64_t, int64_t> peaks_in(const Path& file) {
    std::pair<int64_t, int64_t> most;
    std::istringstream lines(read_file(file));
    for (int64_t own = 0, all = 0; lines >> own >> all;) most = {std::max(most.first, own), std::max(most.second, all)};
    return most;
  }
};

TEST_F(GpuPlan, EqualsTheEmulatorsPeakEvenForAGpuThatIsOnlyDescribed) {
  int number = 0;
  for (const auto& [layout, gpu, flags] : std::vector<std::array<std::string, 3>>{
           {"1", "h100", ""},
           {"1", "a100", "--bf16 --attention-dropout 0 --decoder-embed-dim 32 --tokens-per-sample 64"},  // cuDNN
           {"1", "v100", "--fp16 --cpu-offload --checkpoint-activations --update-freq 2"},
           {"1x2", "h100", "--bf16 --update-freq 2 --reduce-precision bf16 --recompute cheap"},
           {"2x2", "h100", "--bf16 --state-precision bf16 --reshard-after-forward --reduce-precision bf16"},
           {"1x2", "h100", "--bf16 --lora-rank 96 --lora-dropout 0.1 --reshard-after-forward"},
           {"1", "a100", "--fp16 --freeze layers.0,k_proj,*norm --cpu-offload"},
           {"1x2", "h100", "--bf16 --reproducible --unit-size matrix"},
           {"1x2", "h100", "--bf16 --optimizer muon"},
           {"1x4", "h100", "--bf16 --arch mixtral --decoder-kv-heads 1 --activation-dropout 0 --expert-parallel 2"},
           {"1+2", "a100", "--cpu-offload --no-reshard-after-forward --wire-format int8"}}) {
    SCOPED_TRACE(flags);
    const std::string name = fmt::format("run{}", ++number);
    const Path peaks = dir_ / (name + ".peaks");
    const int capability = gpu == "h100" ? 90 : (gpu == "a100" ? 80 : 70);
    environment_ = {"WEFT_EMULATOR_PEAK_FILE=" + peaks.string(),
                    fmt::format("WEFT_EMULATOR_CAPABILITY={}", capability)};
    succeed(on_gpu(name, flags), layout);
    const auto [peak, with_nccl] = peaks_in(peaks);
    EXPECT_EQ(metrics(name, "start").at(0)["planned_peak_bytes"], peak);
    environment_ = {"WEFT_EMULATOR_FAULT=no-driver"};
    const Json planned = plan_of(on_gpu(name, fmt::format("{} --device-memory 8G --gpu {}", flags, gpu)), layout);
    EXPECT_EQ(planned["peak_bytes"], peak);
    EXPECT_GE(peak + planned["nccl_bytes"].get<int64_t>(), with_nccl);
    EXPECT_EQ(planned["nccl_bytes"] > 0, with_nccl > peak);
  }
}

// With one layer and a small vocabulary, since the start weights are made even in a dry run.
TEST_F(GpuPlan, AllowsForNcclAtTheWidthOfLlama3On8Ranks) {
  write_file(dir_ / "long.txt", sample_text(3000, 1));
  succeed("prep --trainpref long.txt --destdir long");
  const std::string command =
      "train long --arch llama --decoder-layers 1 --decoder-ffn-embed-dim 14336 --decoder-kv-heads 8 --bf16 "
      "--tokens-per-sample 2048 --batch-size 1 --lr 1e-4 --max-update 1 --device cuda --threads 1 --no-save "
      "--disable-validation --reproducible --unit-size block";
  const auto use_memory = [&](int64_t bytes) {
    environment_ = {"WEFT_EMULATOR_DRY=1", "WEFT_EMULATOR_PEAK_FILE=" + (dir_ / "peaks").string(),
                    fmt::format("WEFT_EMULATOR_MEMORY={}", bytes)};
  };
  use_memory(int64_t{80} << 30);
  const Json planned = plan_of(command, "1x8");
  succeed(command, "1x8");
  const auto [own, with_nccl] = peaks_in(dir_ / "peaks");
  EXPECT_EQ(planned["peak_bytes"], own);
  EXPECT_EQ(planned["nccl_bytes"], with_nccl - own);

  use_memory(own + (int64_t{3} << 29));  // enough for CUDA, but not for NCCL too
  EXPECT_EQ(plan_of(command, "1x8")["fits"], false);
  EXPECT_THAT(run(command, "1x8").messages(), ElementsAre(HasSubstr("its GPU has room for")));
}

// The model's state takes 26 MB, nearly all of it in sixteen matrices of equal size.
TEST_F(GpuPlan, AutoTakesTheSmallestThatFitsAndARefusalSaysWhatWouldFit) {
  const std::string model = "--decoder-layers 8 --decoder-ffn-embed-dim 4096 --tokens-per-sample 4 ";
  const auto use_memory = [&](int megabytes) {
    environment_ = {"WEFT_EMULATOR_CAPABILITY=80", fmt::format("WEFT_EMULATOR_MEMORY={}000000", megabytes),
                    "NCCL_P2P_DISABLE=1"};  // which keeps NCCL's buffers off so small a GPU
  };
  use_memory(24);
  const Json planned = plan_of(on_gpu("auto", model), "1x4");
  EXPECT_EQ(planned["recommended"]["flags"], "--shard-size 4");
  EXPECT_EQ(planned["compared"][0]["fits"], false);
  EXPECT_EQ(planned["compared"][1]["unit_size"], "matrix");
  Words command = weft_command(on_gpu("auto", model), "1x4");
  command.back() = "auto";
  EXPECT_THAT(Process(command, launch()).finish().output,
              AllOf(HasSubstr("--shard-size auto takes 2"), HasSubstr("--unit-size auto takes matrix")));
  EXPECT_EQ(metrics("auto", "start").at(0).fields.at("shard_sizes"), "[2,2]");
  EXPECT_EQ(metrics("auto", "end").at(0)["peak_bytes"], planned["compared"][1]["peak_bytes"].get<double>());

  const Outcome refused = run(on_gpu("one", model));
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.messages(), ElementsAre(AllOf(HasSubstr("of GPU memory"),
                                                    HasSubstr("would fit with --shard-size 1 --cpu-offload."))));
  succeed(on_gpu("one", model + "--cpu-offload"));
}

TEST_F(GpuPlan, AdviceOnResumingKeepsTheCheckpointsUpdate) {
  const std::string flags = "--batch-size 8 --checkpoint-activations --attention-dropout 0 --tokens-per-sample 64 ";
  succeed(on_gpu("run", flags + "--device cpu --batches-per-update 5"));
  const auto fitted = [&](int64_t bytes) {
    environment_ = {"WEFT_EMULATOR_CAPABILITY=80", fmt::format("WEFT_EMULATOR_MEMORY={}", bytes)};
    return plan_of(on_gpu("run", flags), "1")["peak_bytes"].get<int64_t>();
  };
  fitted(fitted(int64_t{1} << 30));
  const Outcome refused = run(on_gpu("run", flags + "--max-update 2"));
  EXPECT_THAT(refused.messages(), ElementsAre(HasSubstr("--batch-size 2 --batches-per-update 20")));  // 8 x 5
}

// The bytes are those that NCCL is given on the first GPU.
TEST_F(GpuPlan, AGroupSpendsSpareMemoryOnItsTraffic) {
  const std::string model =
      "--bf16 --decoder-layers 12 --decoder-ffn-embed-dim 4096 --tokens-per-sample 4 --update-freq 8 ";
  const auto bytes_with = [&](const std::string& name, const std::string& flags) {
    const Path trace = dir_ / (name + ".trace");
    environment_ = {"WEFT_EMULATOR_DRY=1", "WEFT_EMULATOR_TRACE_FILE=" + trace.string()};
    succeed(on_gpu(name, model + flags + " --no-save --max-update 2"), "1x2");
    std::vector<double> bytes{0};  // between two steps of Adam
    for (const std::string& line : split(trim(read_file(trace)), '\n')) {
      const Words call = words(line);
      if (call[0] != "0") continue;
      if (call[1] == "adam_step") bytes.push_back(0);
      if (call[1].starts_with("nccl")) bytes.back() += std::max(std::stod(call[2]), std::stod(call[3]));
    }
    return bytes.at(bytes.size() - 2);
  };
  const Json planned = plan_of(on_gpu("run", model), "1x2");
  const double kept = bytes_with("kept", "");
  EXPECT_EQ(kept, planned["bytes_inside_nodes"].get<double>());
  EXPECT_LT(kept, bytes_with("each", "--reshard-after-forward --reduce-every micro-batch") / 8);
  EXPECT_EQ(bytes_with("bf16", "--reduce-precision bf16"), kept * 4 / 6);
}

TEST_F(GpuPlan, FairseqsExampleRunsOnASmallModel) {
  expect_fairseqs_rates("--device cuda --tokens-per-sample 8", "1x2");
}

}  // namespace
}  // namespace weft::test
