// Files of every format version stay readable. Those in format_1/ were written once, as its run.deck tells.

#include <hdf5.h>

#include <array>
#include <cmath>

#include "checkpoint/header.hpp"
#include "hdf5/archive.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"
#include "support/saved_files.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

constexpr double kSavedValidLoss = 5.177070;
// Updates 16 to 24, which reach into epoch 3.
constexpr std::array kLossesAfterResuming{5.172836, 5.031059, 5.229822, 5.008660, 5.302458,
                                          5.797900, 4.527312, 4.779635, 4.494385};
constexpr double kTolerance = 1e-4;  // in bits. Other kernels move a loss by less than 1e-6.

class FormatOne : public ProgramTest {
 protected:
  void SetUp() override {
    fs::copy(source_dir() / "tests/checkpoint/format_1", dir_.path(), fs::copy_options::recursive);
  }

  static std::string resuming() { return "train data --input run.deck --max-update 24 " + device_flags(); }
  static std::string scoring(const std::string& data) {
    return "eval " + data +
           " --path checkpoints/checkpoint_last.h5 --metrics-file eval/metrics.jsonl --gen-subset valid " +
           device_flags();
  }

  std::vector<double> losses() const { return column(metrics("checkpoints", "update"), "loss"); }

  void set_version(const std::string& name, int version) const {
    const hid_t file = H5Fopen((dir_ / name).c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
    const hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
    EXPECT_GE(H5Awrite(attribute, H5T_NATIVE_INT, &version), 0);
    H5Aclose(attribute);
    H5Fclose(file);
  }

  void expect_version_refused(const std::string& name) const {
    set_version(name, 99);
    const std::string before = read_file(dir_ / name);
    for (const Outcome& outcome : {run(resuming(), "1x2"), run(scoring("data"))}) {
      EXPECT_EQ(outcome.exit_code, 2);
      EXPECT_THAT(outcome.messages(),
                  ElementsAre(AllOf(HasSubstr(name), HasSubstr("format version 99"), HasSubstr("Use a newer Weft"))));
    }
    EXPECT_EQ(read_file(dir_ / name), before);
  }
};

TEST_F(FormatOne, ResumesToTheRecordedLosses) {
  succeed(resuming());
  EXPECT_THAT(losses(), Pointwise(DoubleNear(kTolerance), kLossesAfterResuming));
}

TEST_F(FormatOne, ResumesToThemOnAnotherLayout) {
  succeed(resuming(), "1+2");
  EXPECT_THAT(losses(), Pointwise(DoubleNear(kTolerance), kLossesAfterResuming));
}

// Its flat arrays are padded to a multiple of both groups' sizes.
TEST_F(FormatOne, UnequalGroupsGetBackTheReplicasOwnState) {
  const auto stored = [&](const std::string& array) {
    const hdf5::Archive archive = hdf5::Archive::open(dir_ / "unequal/checkpoint_last.h5");
    std::vector<float> values(archive.describe("/replica_state/" + array).elements);
    archive.read("/replica_state/" + array, 0, values);
    return values;
  };
  const auto left_by_the_merge = [&] {
    std::vector<std::vector<float>> arrays;
    for (const char* array : {"merged_weights", "outer_momentum", "0/merge_feedback", "1/merge_feedback"}) {
      std::erase(arrays.emplace_back(stored(array)), 0.0F);  // and with that the padding
      EXPECT_FALSE(arrays.back().empty()) << array;
    }
    return arrays;
  };
  const auto before = left_by_the_merge();
  const size_t size_before = stored("0/weights").size();

  const std::string flags =
      " --batches-per-update 5 --wire-format int8 --local-updates 5 --local-updates-after 2 --save-dir unequal";
  EXPECT_THAT(succeed(resuming() + flags + " --max-update 9", "2+3").output, Not(HasSubstr("not restored")));
  EXPECT_THAT(column(metrics("unequal", "update"), "loss"),
              ElementsAre(DoubleNear(5.217412, kTolerance), DoubleNear(5.201297, kTolerance)));
  EXPECT_EQ(left_by_the_merge(), before);
  EXPECT_LT(stored("0/weights").size(), size_before);
}

// There its head lies in the first unit, between the decoder's embeddings and the encoder's.
TEST_F(FormatOne, AnUntiedTranslatorGetsBackTheReplicasOwnState) {
  for (const char* name : {"pair.en", "pair.de"}) fs::copy(dir_ / "train.txt", dir_ / name);
  succeed("prep -s en -t de --trainpref pair --destdir pairs");
  EXPECT_THAT(succeed("train pairs --input untied/run.deck --max-update 9 " + device_flags(), "1+2").output,
              Not(HasSubstr("not restored")));
  EXPECT_THAT(column(metrics("untied", "update"), "loss"),
              Pointwise(DoubleNear(kTolerance), {5.473803, 5.606446, 5.751533, 5.266262}));
}

TEST_F(FormatOne, AFolderKeepsItsRequestItsBestScoreAndItsPlaceInRetention) {
  fs::copy(dir_ / "went_back/checkpoint_best.h5", dir_ / "went_back/checkpoint_2_15.h5");
  const std::string log = succeed(resuming() +
                                  " --save-dir went_back --restore-file ./went_back/checkpoint_1_5.h5 "
                                  "--save-interval-updates 8 --keep-interval-updates 1")
                              .output;
  EXPECT_THAT(log, AllOf(HasSubstr("not done again"), Not(HasSubstr("best score"))));
  EXPECT_THAT(column(metrics("went_back", "update"), "loss"), Pointwise(DoubleNear(kTolerance), kLossesAfterResuming));
  EXPECT_THAT(files_in("went_back"), ElementsAre("checkpoint_3_24.h5", "checkpoint_best.h5", "checkpoint_last.h5",
                                                 "incidents.jsonl", "metrics.jsonl"));
  EXPECT_THAT(run(resuming() + " --finetune-from-model went_back/checkpoint_best.h5").messages(),
              ElementsAre(HasSubstr("started from random weights")));
  EXPECT_THAT(run(resuming() + " --seed 2").messages(), ElementsAre(HasSubstr("--seed 1, not 2")));
}

TEST_F(FormatOne, TheToleranceWouldShowLostMoments) {
  succeed(resuming() + " --reset-optimizer");
  EXPECT_NEAR(losses().at(0), kLossesAfterResuming[0], kTolerance);
  EXPECT_GT(std::abs(losses().at(1) - kLossesAfterResuming[1]), 10 * kTolerance);
}

TEST_F(FormatOne, TheToleranceWouldShowAWrongDataPosition) {
  succeed(resuming() + " --skip-updates 1");
  EXPECT_GT(std::abs(losses().at(0) - kLossesAfterResuming[0]), 10 * kTolerance);
}

TEST_F(FormatOne, TheSavedModelScoresOldAndNewTokenFilesAlike) {
  succeed("prep --trainpref train.txt --validpref valid.txt --destdir new");
  succeed(scoring("data"));
  succeed(scoring("new"));
  const auto is_recorded = DoubleNear(kSavedValidLoss, kTolerance);
  EXPECT_THAT(column(metrics("eval", "valid"), "loss"), ElementsAre(is_recorded, is_recorded));
}

TEST_F(FormatOne, AnExportScoresAndTrainsOnToTheRecordedLosses) {
  succeed(scoring("data") + " --path exported");
  EXPECT_THAT(column(metrics("eval", "valid"), "loss"), ElementsAre(DoubleNear(kSavedValidLoss, kTolerance)));
  succeed(resuming() + " --finetune-from-model exported --save-dir tuned --max-update 3");
  EXPECT_THAT(column(metrics("tuned", "update"), "loss"),
              Pointwise(DoubleNear(kTolerance), {5.540016, 4.802127, 5.833619}));
}

// Its header has them only as flags. The arch's own rates are 0.1.
TEST_F(FormatOne, ACheckpointKeepsItsRatesOfDropout) {
  succeed("export --path checkpoints/checkpoint_last.h5 --out hf");
  EXPECT_THAT(read_file(dir_ / "hf/config.json"),
              AllOf(HasSubstr(R"("attn_pdrop": 0.0)"), HasSubstr(R"("resid_pdrop": 0.0)")));
}

// format_2/ has update 8 of run.deck with these flags, and its export. Without YaRN the losses differ by 0.001.
TEST_F(FormatOne, ACheckpointAndAnExportOfVersionTwoScoreAndResumeToTheRecordedLosses) {
  fs::copy(source_dir() / "tests/checkpoint/format_2", dir_ / "yarn");
  for (const char* file : {"checkpoint_last.h5", "yarn.safetensors"}) succeed(scoring("data") + " --path yarn/" + file);
  EXPECT_THAT(column(metrics("eval", "valid"), "loss"), Pointwise(DoubleNear(kTolerance), {5.569606, 5.569606}));
  const std::string flags =
      " --arch llama --decoder-kv-heads 1 --rope-scaling yarn --rope-factor 4 --rope-original-positions 2";
  succeed(resuming() + flags + " --save-dir yarn --max-update 12", "1x2");
  EXPECT_THAT(column(metrics("yarn", "update"), "loss"),
              Pointwise(DoubleNear(kTolerance), {5.841547, 6.039034, 5.327306, 5.467203}));
}

// format_3/ has update 8 of run.deck with these flags. Its base is the start weights of the seed.
TEST_F(FormatOne, AnAdapterOfVersionThreeScoresAndResumesToTheRecordedLosses) {
  fs::copy(source_dir() / "tests/checkpoint/format_3", dir_ / "lora");
  succeed(scoring("data") + " --path lora/checkpoint_last.h5");
  EXPECT_THAT(column(metrics("eval", "valid"), "loss"), ElementsAre(DoubleNear(5.949767, kTolerance)));
  const std::string flags = " --lora-rank 2 --lora-alpha 24 --lora-dropout 0.1 --lora-targets c_attn,fc2";
  succeed(resuming() + flags + " --save-dir lora --max-update 12", "1x2");
  EXPECT_THAT(column(metrics("lora", "update"), "loss"),
              Pointwise(DoubleNear(kTolerance), {5.964641, 5.915539, 5.949509, 5.936781}));
}

// format_4/mix.h5 has update 8 of run.deck with these corpora and weights. The second is then in its third epoch.
TEST_F(FormatOne, AMixOfVersionFourResumesToTheRecordedLosses) {
  for (const char* folder : {"mix", "few"}) fs::create_directory(dir_ / folder);
  fs::copy(source_dir() / "tests/checkpoint/format_4/mix.h5", dir_ / "mix/checkpoint_last.h5");
  fs::copy(dir_ / "data/valid.h5", dir_ / "few/train.h5");
  succeed("train data:few --data-weights 3,2 --input run.deck --save-dir mix --max-update 14 " + device_flags(), "1x2");
  EXPECT_THAT(column(metrics("mix", "update"), "loss"),
              Pointwise(DoubleNear(kTolerance), {5.268802, 5.084589, 5.927394, 5.554320, 4.951788, 5.079568}));
}

TEST_F(FormatOne, ANewerTokenFileIsRefusedByNumber) {
  expect_version_refused("data/valid.h5");
}

TEST_F(FormatOne, ANewerCheckpointIsRefusedByNumber) {
  expect_version_refused("checkpoints/checkpoint_last.h5");
}

TEST_F(FormatOne, ANewerExportIsRefusedByNumber) {
  std::string bytes = read_file(dir_ / "exported/model.safetensors");
  const std::string key = R"("weft.version":")";
  bytes[bytes.find(key) + key.size()] = '9';
  write_file(dir_ / "exported/model.safetensors", bytes);
  expect_refusal(run(scoring("data") + " --path exported"), {"exported/model.safetensors", "version 9"});
}

// A new version fails here until a file of it is kept. No export has version 4, which is about the optimizer and data.
TEST(KeptFiles, AreWholeAndHaveEveryVersion) {
  for (int64_t version = 1; version <= kCheckpointVersion; ++version) {
    const Path folder = source_dir() / fmt::format("tests/checkpoint/format_{}", version);
    int checkpoints = 0;
    int exports = 0;
    for (const std::string& name : files_below(folder)) {
      SCOPED_TRACE(folder / name);
      if (name.ends_with(".safetensors")) {
        EXPECT_THAT(read_file(folder / name), HasSubstr(fmt::format(R"("weft.version":"{}")", version)));
        ++exports;
      } else if (name.ends_with(".h5") && !name.starts_with("data/")) {
        EXPECT_EQ(hdf5::Archive::open(folder / name).get_int("/", "format_version"), version);
        EXPECT_TRUE(state_if_whole(folder / name));
        ++checkpoints;
      }
    }
    EXPECT_GT(checkpoints, 0) << folder;
    EXPECT_EQ(exports > 0, version != 4) << folder;
  }
}

}  // namespace
}  // namespace weft::test
