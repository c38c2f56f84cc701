// Training with experts on several layouts, also on the emulator.

#include "hdf5/archive.hpp"
#include "support/program.hpp"
#include "support/sanitizers.hpp"

namespace weft::test {
namespace {

class ExpertTraining : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(60); }

  // Four micro-batches leave some of three ranks with none in the second round.
  void train(const std::string& name, const std::string& flags, const std::string& layout = "1") const {
    succeed(training(name,
                     "--arch mixtral --experts 5 --decoder-layers 2 --decoder-kv-heads 1 --activation-dropout 0 "
                     "--dropout 0.1 --batches-per-update 4 --max-update 3 " +
                         flags),
            layout);
  }

  std::vector<double> series(const std::string& name, const char* key) const {
    return column(metrics(name, "update"), key);
  }

  // The first few of a parameter of the second block.
  std::vector<float> weights(const std::string& name, const std::string& module) const {
    std::vector<float> values(24);
    const hdf5::Archive archive = hdf5::Archive::open(dir_ / name / "checkpoint_last.h5");
    archive.file().read_at(archive.describe("/weights/decoder.layers.1." + module + ".weight").offset.value(),
                           std::as_writable_bytes(std::span(values)));
    return values;
  }
};

TEST_F(ExpertTraining, ReproducibleGivesOneHashOnAnyLayoutWhateverIsKept) {
  train("one", "--reproducible --bf16");
  for (const auto& [layout, flags] : {std::pair{"1+2", "--recompute cheap"}, {"1x3", "--recompute blocks"}}) {
    train(layout, fmt::format("--reproducible --bf16 {}", flags), layout);
    EXPECT_EQ(final_hash(layout), final_hash("one"));
    for (const char* key : {"loss", "gnorm", "balance_loss", "load_max"})
      EXPECT_EQ(series(layout, key), series("one", key)) << key;
    EXPECT_EQ(column(metrics(layout, "valid"), "loss"), column(metrics("one", "valid"), "loss"));
  }
}

// After one update, a parameter has moved by its own gradient and its own optimizer alone.
TEST_F(ExpertTraining, MuonTakesTheExpertsAndLeavesTheRouterToAdam) {
  const std::string first = "--reproducible --disable-validation --max-update 1 --optimizer ";
  train("adam", first + "cpu_adam");
  train("muon", first + "muon");
  train("many", first + "muon", "1+2");
  EXPECT_EQ(final_hash("many"), final_hash("muon"));
  EXPECT_EQ(weights("muon", "router"), weights("adam", "router"));
  EXPECT_NE(weights("muon", "experts.3.fc2"), weights("adam", "experts.3.fc2"));
}

// In the first update the weights are the same, so only the gradient's norm may tell the runs apart.
TEST_F(ExpertTraining, TheBalancingLossIsNoPartOfTheLossAndTakesTheLossScale) {
  const std::string first = "--max-update 1 --disable-validation ";
  train("without", first + "--balance-loss 0");
  train("with", first + "--balance-loss 100");
  train("fp16", first + "--balance-loss 100 --fp16 --fp16-init-scale 4", "1x2");
  for (const char* key : {"loss", "balance_loss"}) EXPECT_EQ(series("with", key), series("without", key)) << key;
  EXPECT_GT(series("with", "gnorm").at(0), 2 * series("without", "gnorm").at(0));
  EXPECT_NEAR(series("fp16", "gnorm").at(0) / series("with", "gnorm").at(0), 1, 0.05);
}

// The index of 4,700 tensors and their moments is a third of this run's memory.
TEST_F(ExpertTraining, ThePlanCountsTheIndexOfACheckpointWithManyExperts) {
  if (is_sanitized() || device_flags().find("cuda") != std::string::npos)
    GTEST_SKIP() << "the peak is not the program's resident memory";
  train("run",
        "--experts 128 --decoder-layers 12 --decoder-ffn-embed-dim 4 --batches-per-update 1 --max-update 1 "
        "--disable-validation");
  const double peak = metrics("run", "end").at(0)["peak_bytes"];
  EXPECT_NEAR(metrics("run", "start").at(0)["planned_peak_bytes"], peak, 0.1 * peak);
}

// The file is update 8 of this command, and is never made again.
TEST_F(ExpertTraining, ACheckpointOfVersionFiveResumesToTheRecordedLosses) {
  namespace fs = std::filesystem;
  fs::remove_all(dir_ / "data");
  fs::copy(source_dir() / "tests/checkpoint/format_1/data", dir_ / "data");
  fs::copy(source_dir() / "tests/checkpoint/format_5", dir_ / "run");
  EXPECT_EQ(hdf5::Archive::open(dir_ / "run/checkpoint_last.h5").get_int("/", "format_version"), 5);
  succeed(fmt::format("train data --input {} --arch mixtral --experts 3 --decoder-kv-heads 1 --decoder-ffn-embed-dim 4 "
                      "--balance-over model --save-dir run --max-update 12 {}",
                      (source_dir() / "tests/checkpoint/format_1/run.deck").string(), device_flags()),
          "1x2");
  EXPECT_THAT(series("run", "loss"),
              testing::Pointwise(testing::DoubleNear(1e-3), {5.856363, 6.153678, 5.312871, 5.447895}));
}

// It is `weft export --format fairseq` of that checkpoint.
TEST_F(ExpertTraining, AnExportOfVersionFiveScoresAsRecorded) {
  const Path checkpoints = source_dir() / "tests/checkpoint";
  succeed(fmt::format("eval {} --gen-subset valid --path {} --metrics-file scores {}",
                      (checkpoints / "format_1/data").string(), (checkpoints / "format_5/experts.safetensors").string(),
                      device_flags()));
  EXPECT_NEAR(read_metrics(dir_ / "scores", "valid").at(0)["loss"], 5.593529, 1e-4);
}

}  // namespace
}  // namespace weft::test
