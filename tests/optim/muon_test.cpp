// --optimizer muon, --weight-decay-on and --lr-scale, as a user runs them.

#include <numbers>

#include "hdf5/archive.hpp"
#include "support/decoder_text.hpp"
#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

class Muon : public PlanTest {
 protected:
  static std::string muon(const std::string& save_dir, const std::string& more = "") {
    return training(save_dir,
                    "--optimizer muon --weight-decay 0.1 --decoder-layers 2 --batch-size 1 --batches-per-update 3 "
                    "--max-update 3 --disable-validation " +
                        more);
  }

  std::vector<double> losses(const std::string& save_dir) const { return column(metrics(save_dir, "update"), "loss"); }

  void expect_refusal(const std::string& arguments, const std::string& words, const std::string& layout = "1") const {
    const Outcome outcome = run(arguments, layout);
    EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr(words)));
  }

  // Two replicas, of which the second has another setting in its environment.
  Outcome run_unlike(const std::string& arguments, const std::string& setting) const {
    const std::string flags = arguments + " --shard-size 1 --hash-interval 1";
    Words command = weft_command({{dir_.path(), flags}, {dir_.path(), flags}});
    const auto program = std::find(command.rbegin(), command.rend(), weft_command("").front());
    command.insert(program.base() - 1, {"env", setting});
    return Process(command, launch()).finish();
  }

  std::vector<float> weights(const std::string& save_dir, const std::string& name) const {
    std::vector<float> values(24);
    const hdf5::Archive archive = hdf5::Archive::open(dir_ / save_dir / "checkpoint_last.h5");
    archive.file().read_at(archive.describe("/weights/decoder." + name).offset.value(),
                           std::as_writable_bytes(std::span(values)));
    return values;
  }
};

class MuonOnDevice : public Muon {};

// tests/peers/compare_muon.py recorded the losses.
TEST_F(MuonOnDevice, FiveUpdatesFollowPyTorch) {
  const Json cases = Json::parse(read_file(source_dir() / "tests/optim/muon.json"));
  succeed(write_decoder_text(dir_.path()));
  for (const auto& [name, layout] : {std::pair{"llama", "1"}, {"gpt2", "1x2"}, {"phi3", "1+2"}, {"qwen3", "1"}}) {
    const Path base = source_dir() / "tests/interop" / cases[name]["base"].get<std::string>();
    succeed(fmt::format("train data --finetune-from-model '{}' --metrics-file {}/metrics.jsonl {} {}", base.string(),
                        name, cases["train"].get<std::string>(), device_flags()),
            layout);
    std::vector<double> bits = cases[name]["nats"];
    for (double& loss : bits) loss /= std::numbers::ln2;
    EXPECT_THAT(losses(name), Pointwise(DoubleNear(0.005 * (bits.front() - bits.back())), bits)) << name;
  }
}

TEST_F(MuonOnDevice, ReproducibleHasOneHashOnAnyLayoutAndAcrossAResume) {
  prepare_data();
  for (const std::string flags : {"--reproducible", "--reproducible --bf16 --state-precision bf16"}) {
    const std::string name = std::to_string(flags.size());
    succeed(muon(name, flags));
    succeed(muon(name + "-moved", flags + " --max-update 1"), "2x2");
    succeed(muon(name + "-moved", flags + " --unit-size matrix"), "3+2");
    EXPECT_EQ(final_hash(name + "-moved"), final_hash(name)) << flags;
  }
}

TEST_F(MuonOnDevice, OffloadAndALossScaleChangeOnlyWhatTheyShould) {
  prepare_data();
  succeed(muon("fp32"));
  succeed(muon("fp16", "--fp16"), "1x2");
  succeed(muon("offloaded", "--fp16 --cpu-offload"), "1x2");
  EXPECT_THAT(losses("fp16"), Pointwise(DoubleNear(0.01), losses("fp32")));
  EXPECT_EQ(final_hash("offloaded"), final_hash("fp16"));
}

// Otherwise they would round differently, and the comparison of replicas would stop the run.
TEST_F(MuonOnDevice, UnlikeProcessorsKeepReplicasEqualAndUnlikeGpusAreRefused) {
  prepare_data();
  if (environment("WEFT_TEST_DEVICE", "cpu") == "cuda") {
    const Outcome outcome = run_unlike(muon("run"), "WEFT_EMULATOR_CAPABILITY=80");
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("Use GPUs of one kind")));
    return;
  }
  const Outcome outcome = run_unlike(muon("run", "--decoder-embed-dim 200"), "WEFT_CPU_PRODUCTS=packed");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_EQ(outcome.output.find("the processors differ") != std::string::npos,
            outcome.output.find("native bf16") != std::string::npos);
}

// The file is update 8 of this command, and is never made again. Without its momentum the last losses are 0.1 higher.
TEST_F(MuonOnDevice, ACheckpointOfVersionFourResumesToTheRecordedLosses) {
  namespace fs = std::filesystem;
  fs::copy(source_dir() / "tests/checkpoint/format_1", dir_.path(), fs::copy_options::recursive);
  fs::create_directory(dir_ / "muon");
  fs::copy(source_dir() / "tests/checkpoint/format_4/muon.h5", dir_ / "muon/checkpoint_last.h5");
  succeed("train data --input run.deck --optimizer muon --weight-decay 0.1 --save-dir muon --max-update 12 " +
              device_flags(),
          "1x2");
  EXPECT_THAT(losses("muon"), Pointwise(DoubleNear(1e-3), {5.791464, 5.336459, 5.105469, 5.381360}));
}

TEST_F(Muon, ReplicasThatTrainApartResumeWithTheirOwnMomentum) {
  prepare_data();
  const std::string link = "--local-updates 3 --local-updates-after 1 --wire-format int8 --max-update ";
  succeed(muon("whole", link + "7"), "1+2");
  succeed(muon("resumed", link + "4"), "1+2");
  succeed(muon("resumed", link + "7"), "1+2");
  EXPECT_EQ(final_hash("resumed"), final_hash("whole"));
}

TEST_F(Muon, AdaptersAndUnfrozenMatricesAreOrthogonalised) {
  prepare_data();
  for (const std::string tuning : {"--lora-rank 3", "--freeze layers.0,k_proj"}) {
    const std::string name = tuning.substr(2, 4);
    succeed(muon(name, tuning + " --reproducible"));
    succeed(muon(name + "-cut", tuning + " --reproducible"), "1x3");
    succeed(muon(name + "-adam", tuning + " --reproducible --optimizer cpu_adam --weight-decay-on matrices"));
    EXPECT_EQ(final_hash(name + "-cut"), final_hash(name));
    EXPECT_NE(final_hash(name + "-adam"), final_hash(name));
  }
  expect_refusal(muon("none", "--freeze layers"), "which are all frozen", "1x2");
}

TEST_F(Muon, ItTakesOverFromAdamButAdamNeedsAReset) {
  prepare_data();
  const auto version = [&] {
    return hdf5::Archive::open(dir_ / "run/checkpoint_last.h5").get_int("/", "format_version");
  };
  succeed(muon("run", "--optimizer adam"));
  EXPECT_EQ(version(), 1);
  EXPECT_THAT(succeed(muon("run", "--max-update 5")).output, HasSubstr("--optimizer was adam, now muon"));
  EXPECT_EQ(version(), 4);
  expect_refusal(muon("run", "--optimizer adam --max-update 7"), "was trained by Muon", "1x2");
  succeed(muon("run", "--optimizer adam --reset-optimizer"));
  EXPECT_EQ(version(), 1);
  succeed(muon("run", "--reset-optimizer --max-update 4"));
  expect_refusal(muon("run", "--optimizer adam --reset-optimizer --max-update 5"), "first save once without it");
}

// After one update, a parameter has moved by its own gradient and its own group's rates alone.
TEST_F(Muon, EachGroupHasItsOwnRateAndDecay) {
  prepare_data();
  const Words names{"layers.1.fc1.weight", "embed_tokens.weight", "output_projection.weight", "layer_norm.weight"};
  const Words groups{"blocks", "embeddings", "head", "vectors"};
  const auto train = [&](const std::string& save_dir, const std::string& flags) {
    succeed(muon(save_dir, "--max-update 1 --optimizer adam " + flags));
  };
  train("plain", "");
  train("doubled", "--lr 0.02");
  train("undecayed", "--weight-decay 0");
  train("matrices", "--weight-decay-on matrices");
  for (size_t scaled = 0; scaled < groups.size(); ++scaled) {
    train(groups[scaled], "--lr-scale " + groups[scaled] + "=2");
    for (size_t i = 0; i < names.size(); ++i)
      EXPECT_EQ(weights(groups[scaled], names[i]), weights(i == scaled ? "doubled" : "plain", names[i])) << names[i];
    const std::string& name = names[scaled];
    EXPECT_EQ(weights("matrices", name), weights(groups[scaled] == "vectors" ? "undecayed" : "plain", name));
    EXPECT_NE(weights("plain", name), weights("undecayed", name));
    EXPECT_NE(weights("plain", name), weights("doubled", name));
  }
  expect_refusal(muon("tied", "--share-decoder-input-output-embed --lr-scale head=2"), "a tied head");
  expect_refusal(muon("unknown", "--lr-scale norms=2"), "The groups are blocks");
}

TEST_F(Muon, ThePlanPutsItUnderThreePercentOfALargeUpdate) {
  for (const std::string model : {"--arch gpt2 --tokens-per-sample 1024 --batch-size 8 --vocab-size 50257",
                                  "--arch llama --decoder-kv-heads 8 --decoder-ffn-embed-dim 14336 --vocab-size 128256 "
                                  "--tokens-per-sample 4096 --batch-size 1"}) {
    const std::string run = model + " --bf16 --lr 1e-3 --tokens-per-update 524288 --gpu h100 --ranks-per-node 8";
    const Json adam = plan(run), with_muon = plan(run + " --optimizer muon");
    const double added = with_muon["seconds"].get<double>() / adam["seconds"].get<double>() - 1;
    EXPECT_THAT(added, AllOf(testing::Gt(0.002), testing::Lt(0.03))) << model;
    EXPECT_GT(with_muon["peak_bytes"], adam["peak_bytes"]);
  }
}

}  // namespace
}  // namespace weft::test
