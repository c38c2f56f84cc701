// Training with LoRA and with --freeze. The cases of TuningOnDevice run on the emulator too.

#include "core/folder.hpp"
#include "core/text.hpp"
#include "hdf5/archive.hpp"
#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;
using testing::Pointwise;
using testing::SizeIs;

constexpr const char* kLora = "--lora-rank 4 --lora-alpha 12 --lora-dropout 0.1 ";
constexpr const char* kFreeze = "--freeze embed_tokens,layers.0,k_proj,layers.2.fc1.weight,*norm.bias ";

class Tuning : public PlanTest {
 protected:
  void SetUp() override { prepare_data(); }

  static std::string command(const std::string& save_dir, const std::string& more) {
    return training(save_dir, "--batch-size 1 --batches-per-update 5 --max-update 3 --disable-validation " + more);
  }

  // Returns the flag that starts from it.
  std::string make_base(const std::string& name, int seed = 1) const {
    succeed(command(name, fmt::format("--device cpu --max-update 1 --seed {}", seed)));
    return fmt::format("--finetune-from-model {}/checkpoint_last.h5 ", name);
  }

  void expect_like(const std::string& run, const std::string& other, double share) const {
    for (const char* key : {"loss", "gnorm"}) {
      const std::vector<double> expected = column(metrics(other, "update"), key);
      EXPECT_THAT(column(metrics(run, "update"), key), Pointwise(DoubleNear(share * expected.at(0)), expected)) << key;
    }
  }

  void expect_refusal(const std::string& arguments, const Words& phrases) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
    for (const std::string& phrase : phrases) EXPECT_THAT(outcome.errors, HasSubstr(phrase));
  }

  Path kept_base(const std::string& save_dir) const {
    const std::vector<Path> files = expand_pattern(dir_ / save_dir / "kept_base_*");
    EXPECT_THAT(files, SizeIs(1));
    return files.at(0);
  }

  hdf5::Archive saved(const std::string& save_dir) const {
    return hdf5::Archive::open(dir_ / save_dir / "checkpoint_last.h5");
  }
  Json tuning_of(const std::string& flags) const {
    succeed(command("named", "--max-update 1 " + flags));
    const Json model = Json::parse(saved("named").read_blob("/header"))["model"];
    std::filesystem::remove_all(dir_ / "named");
    return model;
  }
};

class TuningOnDevice : public Tuning {};

// A resumed run reads the frozen weights anew, so it matches an unbroken one only if that left them unchanged.
TEST_F(TuningOnDevice, ReproducibleRunsHaveOneHashOnAnyLayoutAndAcrossAResume) {
  const std::string base = make_base("base");
  int number = 0;
  for (const std::string& tuning : {base + kLora + "--bf16", std::string(kFreeze) + "--fp16"}) {
    SCOPED_TRACE(tuning);
    const std::string flags = tuning + " --reproducible ";
    const std::string one = fmt::format("one{}", ++number);
    const std::string moved = fmt::format("moved{}", number);
    succeed(command(one, flags));
    succeed(command(moved, flags + "--max-update 1 --recompute cheap --reshard-after-forward"), "2x2");
    EXPECT_NE(final_hash(moved), final_hash(one));
    succeed(command(moved, flags + "--recompute blocks --cpu-offload --reshard-after-forward"), "1+2");
    EXPECT_EQ(final_hash(moved), final_hash(one));
  }
}

TEST_F(TuningOnDevice, ShardedRunsAgreeWithOneCpuRank) {
  int number = 0;
  for (const std::string& tuning : {std::string(kLora) + "--arch qwen3 --decoder-kv-heads 1 --decoder-head-dim 8 ",
                                    std::string(kLora) + "--lora-targets q_proj,v_proj,fc1 ", std::string(kFreeze)}) {
    SCOPED_TRACE(tuning);
    const std::string name = std::to_string(++number);
    succeed(command("one" + name, tuning + "--device cpu"));
    succeed(command("many" + name, tuning + "--unit-size matrix --recompute blocks --reduce-every update"), "1+2");
    expect_like("many" + name, "one" + name, 1e-4);
    succeed(command("narrow" + name, tuning + "--bf16 --state-precision bf16"));
    expect_like("narrow" + name, "one" + name, 0.05);
  }
}

TEST_F(Tuning, ANewAdapterChangesNothingAndThenLearns) {
  const std::string base = make_base("base");
  succeed(command("full", base + "--max-update 30 --lr 1e-12"));  // the base's losses on the same batches
  const Outcome outcome = succeed(command("lora", base + kLora + "--max-update 30"));
  const std::vector<double> losses = column(metrics("lora", "update"), "loss");
  EXPECT_NEAR(losses.front(), metrics("full", "update").at(0)["loss"], 1e-5);
  EXPECT_LT(losses.back(), metrics("full", "update").back()["loss"] - 0.1);
  // Three blocks, each with four matrices of 24 x 24 and two of 24 x 40.
  EXPECT_THAT(outcome.output, HasSubstr("trained: 3,840 parameters, in a LoRA adapter of rank 4 and alpha 12"));
  const hdf5::Archive file = saved("lora");
  EXPECT_EQ(file.get_int("/", "format_version"), 3);
  EXPECT_EQ(saved("full").get_int("/", "format_version"), 1);
  EXPECT_EQ(file.describe("/weights/decoder.layers.2.fc1.lora_B.weight").shape, (std::vector<int64_t>{40, 4}));
  EXPECT_FALSE(file.exists("/weights/decoder.layers.2.fc1.weight"));
  const Json header = Json::parse(file.read_blob("/header"));
  EXPECT_EQ(fmt::format("{:016x}", header["base"]["weights"].get<uint64_t>()), final_hash("base"));
  succeed("status lora --verify");
}

TEST_F(Tuning, OnlyTheAdapterCrossesBetweenReplicasAndThePlanKnowsIt) {
  const std::string wide = command("run", "--decoder-embed-dim 256 --decoder-ffn-embed-dim 512 --lora-rank 8");
  const Json planned = plan_of(wide, "2x1");
  succeed(wide, "2x1");
  constexpr int64_t kTrained = int64_t{3} * 8 * (4 * (256 + 256) + 2 * (256 + 512));
  constexpr int64_t kEmptyRoot = 128;
  EXPECT_EQ(planned["trained_parameters"], kTrained);
  EXPECT_EQ(planned["parameters"], metrics("run", "start").at(0)["parameters"]);
  EXPECT_EQ(planned["replica_bytes"], (kTrained + kEmptyRoot) * 2 * 4);
  EXPECT_THAT(column(metrics("run", "update"), "replica_bytes"), Each(planned["replica_bytes"].get<double>()));
  EXPECT_EQ(planned["checkpoint_bytes"], 12 * kTrained);
  EXPECT_NEAR(static_cast<double>(std::filesystem::file_size(dir_ / "run/checkpoint_last.h5")), 12 * kTrained, 2e5);
}

TEST_F(Tuning, FrozenWeightsTakeTwoBytesEachAndNoGradient) {
  const std::string llama = "--arch llama --vocab-size 32000 --bf16 --batch-size 1 --gpu h100 --ranks-per-node 8 ";
  const Json full = plan(llama + "--reshard-after-forward");
  const Json lora = plan(llama + "--reshard-after-forward --lora-rank 16");
  const auto trained = lora["trained_parameters"].get<double>();
  const Json& bytes = lora["rank_gpu_bytes"];
  EXPECT_NEAR(bytes["weights"].get<double>(), (2 * full["parameters"].get<double>() + 6 * trained) / 8, 1e5);
  EXPECT_NEAR(bytes["gradients"].get<double>(), 4 * trained / 8, 1e5);
  EXPECT_NEAR(bytes["optimizer"].get<double>(), 8 * trained / 8, 1e5);
  EXPECT_NEAR(lora["seconds"].get<double>() / full["seconds"].get<double>(), 2.0 / 3, 0.07);
  // Two gathers in bf16 stay, and the reduction in fp32 goes.
  EXPECT_NEAR(lora["bytes_inside_nodes"].get<double>() / full["bytes_inside_nodes"].get<double>(), 0.5, 0.02);
}

TEST_F(Tuning, SlowLinksResumeExactly) {
  const std::string flags = std::string(kLora) + "--wire-format int8 --local-updates 2 --local-updates-after 0 ";
  succeed(command("whole", flags + "--max-update 5"), "1+2");
  succeed(command("resumed", flags), "1+2");
  succeed(command("resumed", flags + "--max-update 5"), "1+2");
  EXPECT_EQ(final_hash("resumed"), final_hash("whole"));
}

TEST_F(Tuning, AResumeFindsItsBaseAndRefusesAnother) {
  const std::string base = make_base("base");
  const std::string other = make_base("other", 2);
  succeed(command("whole", base + kLora));
  succeed(command("run", base + kLora + "--max-update 1"));
  expect_refusal(command("run", other + kLora), {"other/checkpoint_last.h5"});
  expect_refusal(command("run", base + kLora + "--lora-rank 2"), {"--lora-rank was 4, now 2"});
  expect_refusal(command("run", base), {"--lora-rank was 4, now 0"});
  expect_refusal(command("branch", other + kLora + "--restore-file run/checkpoint_last.h5"),
                 {"other/checkpoint_last.h5 is not the base of run/checkpoint_last.h5"});
  std::filesystem::remove(kept_base("run"));
  succeed(command("run", std::string(kLora) + "--max-update 2"));  // by the path in the checkpoint
  std::filesystem::remove(kept_base("run"));
  std::filesystem::rename(dir_ / "base", dir_ / "moved");
  expect_refusal(command("run", kLora), {"base/checkpoint_last.h5", "is not there"});
  succeed(command("run", std::string(kLora) + "--finetune-from-model moved/checkpoint_last.h5"));
  EXPECT_EQ(final_hash("run"), final_hash("whole"));
}

TEST_F(Tuning, ARunKeepsItsBaseWhenTheBasesOwnRunGoesOn) {
  const std::string base = make_base("base");
  succeed(command("whole", base + kLora));
  succeed(command("run", base + kLora + "--max-update 1"));
  EXPECT_TRUE(std::filesystem::equivalent(kept_base("run"), dir_ / "base/checkpoint_last.h5"));
  succeed(command("base", "--device cpu --max-update 2 --seed 1"));
  std::filesystem::rename(dir_ / "run", dir_ / "moved");
  succeed(command("moved", kLora));
  EXPECT_EQ(final_hash("moved"), final_hash("whole"));
  EXPECT_FALSE(std::filesystem::equivalent(kept_base("moved"), dir_ / "base/checkpoint_last.h5"));
  succeed("export --path moved/checkpoint_last.h5 --out out");  // which verifies the base

  // A name of the user's own is safe from runs.
  std::filesystem::copy(dir_ / "base/checkpoint_last.h5", dir_ / "mine.h5");
  succeed(command("plain", std::string(kLora) + "--finetune-from-model mine.h5 --max-update 1"));
  EXPECT_THAT(files_in("plain"), Each(testing::Not(HasSubstr("kept_base"))));
}

TEST_F(Tuning, ARunThatStartsFromAnAdapterKeepsItAlsoWithArch) {
  succeed(command("first", std::string(kLora) + "--max-update 10"));
  const std::string start = "--finetune-from-model first/checkpoint_last.h5 --max-update 1 ";
  EXPECT_THAT(succeed(command("second", start)).output, HasSubstr("in a LoRA adapter of rank 4"));
  expect_refusal(command("third", start + "--lora-rank 2"), {"an adapter of its own"});
}

TEST_F(Tuning, NamesMayBeWeftsOrTransformers) {
  EXPECT_EQ(tuning_of("--arch llama --lora-rank 2 --lora-targets up_proj --lora-targets layers.1.self_attn.o_proj")
                ["--lora-targets"],
            "decoder.layers.*.fc1,decoder.layers.1.self_attn.out_proj");
  EXPECT_EQ(
      tuning_of("--arch llama --lora-rank 2 --lora-targets .*[12].mlp.down_proj --freeze layers.2")["--lora-targets"],
      "decoder.layers.1.fc2");
  const Json fused = tuning_of("--arch gpt2 --lora-rank 2 --lora-targets c_attn");
  EXPECT_EQ(fused["one adapter for q, k and v"], true);
  EXPECT_EQ(fused["--lora-alpha"], 8);
  EXPECT_EQ(tuning_of("--arch llama --decoder-layers 11 --freeze lm_head,layers.1.*.q_proj,^model.norm")["--freeze"],
            "decoder.layer_norm.weight,decoder.layers.1.self_attn.q_proj.weight,decoder.output_projection.weight");
}

TEST_F(Tuning, NamesThatDoNothingAreRefusedWithRealOnes) {
  expect_refusal(command("run", "--freeze encoder.layers"), {"--freeze encoder.layers", "decoder.layers.0.fc1.weight"});
  expect_refusal(command("run", "--freeze ("), {"--freeze ( matches no parameter"});
  expect_refusal(command("run", "--freeze decoder"), {"leaves nothing to train"});
  expect_refusal(command("run", "--freeze fc1,,fc2"), {"--freeze", "empty name"});
  expect_refusal(command("run", "--lora-rank 2 --freeze layers"), {"no layer is left"});
  expect_refusal(command("run", "--lora-alpha 2"), {"need --lora-rank"});
  expect_refusal(command("run", "--arch llama --lora-rank 2 --lora-targets q_proj,query"),
                 {"--lora-targets query", "model.layers.0.mlp.gate_proj"});
  expect_refusal(command("run", "--arch gpt2 --lora-rank 2 --lora-targets q_proj"), {"one module", "c_attn"});
}

TEST_F(TuningOnDevice, AnEncoderDecoderTrainsAndSearches) {
  for (const std::string split : {"train", "valid"}) {
    for (const char* language : {".xx", ".yy"})
      write_file(dir_ / (split + language), sample_text(split == "train" ? 60 : 3, language[1]));
  }
  succeed("prep -s xx -t yy --trainpref train --validpref valid --destdir pairs");
  const auto translating = [](const std::string& save_dir, const std::string& more) {
    return fmt::format(
        "train pairs --arch transformer_tiny --encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --max-tokens 64 "
        "--batches-per-update 3 --lr 0.01 --max-update 2 --threads 1 --eval-bleu --eval-bleu-args "
        "'{{\"beam\":2,\"max_len_b\":4}}' {} --save-dir {} {}",
        device_flags(), save_dir, more);
  };
  int number = 0;
  for (const std::string& tuning : {std::string(kLora), std::string("--freeze encoder,k_proj ")}) {
    const std::string name = std::to_string(++number);
    succeed(translating("one" + name, tuning + "--device cpu"));
    succeed(translating("many" + name, tuning + "--reshard-after-forward"), "1+2");
    expect_like("many" + name, "one" + name, 1e-4);
    EXPECT_NEAR(metrics("many" + name, "valid").back()["loss"], metrics("one" + name, "valid").back()["loss"], 1e-3);

    const std::string model =
        fmt::format(" pairs --gen-subset valid --path many{}/checkpoint_last.h5 {} ", name, device_flags());
    succeed(fmt::format("eval {} --metrics-file scored{}/metrics.jsonl", model, name), "1x2");
    EXPECT_NEAR(metrics("scored" + name, "valid").at(0)["loss"], metrics("many" + name, "valid").back()["loss"], 1e-4);
    succeed(fmt::format("export --path many{0}/checkpoint_last.h5 --out merged{0}", name));
    const auto translations = [&](const std::string& more) {
      Words lines = split(succeed(fmt::format("generate {} --beam 2 --max-len-b 4 {}", model, more)).output, '\n');
      std::erase_if(lines, [](const std::string& line) { return !line.starts_with("D-"); });
      for (std::string& line : lines) line.erase(0, line.rfind('\t'));
      return lines;
    };
    EXPECT_THAT(translations(""), AllOf(SizeIs(3), translations("--path merged" + name)));
  }
}

}  // namespace
}  // namespace weft::test
