// What an update asks of the GPU, from the emulator's trace. tests/bench/gpu_traffic.py counts the same at full size.

#include <fstream>

#include "support/program.hpp"

namespace weft::test {
namespace {

using Launches = std::map<std::string, int>;

constexpr int kLayers = 2;

class GpuTraffic : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }

  // The lines of the trace for the second update of a small model.
  Words second_update(Words variables, const std::string& flags) {
    const Path trace = dir_ / "trace";
    std::filesystem::remove(trace);
    environment_ = std::move(variables);
    environment_.push_back("WEFT_EMULATOR_TRACE_FILE=" + trace.string());
    succeed(
        fmt::format("train {} --decoder-layers {} --decoder-embed-dim 128 --decoder-attention-heads 2 "
                    "--batch-size 1 --bf16 --lr 0.001 --clip-norm 1 --max-update 2 --device cuda "
                    "--threads 1 --no-save --disable-validation {}",
                    model_, kLayers, flags));
    // The check before training runs Adam too, so the update is the one that ends with the last step.
    Words lines;
    Words update;
    std::ifstream file(trace);
    for (std::string line; std::getline(file, line);) {
      lines.push_back(line);
      if (words(line).at(1) == "adam_step") update = std::exchange(lines, {});
    }
    EXPECT_FALSE(update.empty());
    return update;
  }

  Launches launches(int capability, const std::string& flags) {
    Launches counts;
    for (const std::string& line :
         second_update({"WEFT_EMULATOR_DRY=1", fmt::format("WEFT_EMULATOR_CAPABILITY={}", capability)}, flags)) {
      ++counts[words(line).at(1)];
    }
    return counts;
  }

  std::string model_ = "data --arch gpt2 --tokens-per-sample 64";
};

// With no dropout on Hopper, three launches for each block's biases and gains, and three fills, are all that goes
// beyond one for each op.
TEST_F(GpuTraffic, AnUpdateTakesNoMoreLaunchesThanThese) {
  Launches expected{{"cublasLtMatmul", 12 * kLayers + 3},
                    {"cudnn_forward", kLayers},
                    {"cudnn_backward", kLayers},
                    {"normalise", 2 * kLayers + 1},
                    {"normalise_backward", 2 * kLayers + 1},
                    {"sum_part", 2 * kLayers},
                    {"add_parts", kLayers + 1},
                    {"look_up", 1},
                    {"scatter_rows", 2},
                    {"row_loss", 1},
                    {"sum_squares", 1},
                    {"adam_step", 1},
                    {"cudaMemcpy", 3},
                    {"cudaMemset", 3}};
  EXPECT_EQ(launches(90, "--dropout 0 --attention-dropout 0"), expected);

  expected.erase("cudnn_forward");
  expected.erase("cudnn_backward");
  expected["sum_part"] += 2 * kLayers;  // which also drop out
  expected.insert({{"attend", kLayers},
                   {"query_gradient", kLayers},
                   {"key_value_gradient", kLayers},
                   {"finish_matmul", 4 * kLayers + 1}});
  EXPECT_EQ(launches(80, "--dropout 0.1 --attention-dropout 0.1"), expected);
}

TEST_F(GpuTraffic, PostNormAndCrossAttentionTakeNoExtraPass) {
  for (const char* file : {"pairs.xx", "pairs.yy"}) write_file(dir_ / file, sample_text(20, 1));
  succeed("prep -s xx -t yy --trainpref pairs --destdir parallel");
  model_ = fmt::format("parallel --arch transformer --encoder-layers {} --encoder-embed-dim 128", kLayers);
  Launches counts = launches(90, "--dropout 0");
  EXPECT_EQ(counts["finish_matmul"], 2 * 2 * kLayers);  // each ReLU, forwards and backwards
  EXPECT_EQ(counts["add_parts"], 2 * kLayers);
  EXPECT_EQ(counts["cudaMemset"], 3);  // the totals, the checksums, and the gradients of the two token tables
}

TEST_F(GpuTraffic, ADryRunMakesTheCallsOfARealOne) {
  const std::string flags = "--attention-dropout 0";
  EXPECT_EQ(second_update({"WEFT_EMULATOR_DRY=1"}, flags), second_update({}, flags));
}

}  // namespace
}  // namespace weft::test
