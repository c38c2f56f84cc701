// What is particular to folders with experts. decoders_test.cpp compares their training with transformers'.

#include <nlohmann/json.hpp>

#include "interop/hf_folder.hpp"
#include "interop/model_file.hpp"
#include "interop/peft_config.hpp"
#include "interop/tuning_choice.hpp"
#include "support/decoder_text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;

Path recorded(const std::string& name) {
  return source_dir() / "tests/interop/decoders" / name;
}

class Mixtures : public ProgramTest {
 protected:
  void SetUp() override { succeed(write_decoder_text(dir_.path())); }

  Json json(const std::string& file) const { return Json::parse(read_file(dir_ / file)); }

  void use(const std::string& name, const std::string& folder, const char* patch = "{}") const {
    fs::copy(recorded(name), dir_ / folder);
    Json config = json(folder + "/config.json");
    config.merge_patch(Json::parse(patch));
    write_file(dir_ / folder / kHfConfig, config.dump());
  }

  static std::string training(const std::string& save_dir, const std::string& flags) {
    return fmt::format(
        "train data --tokens-per-sample 12 --batch-size 1 --max-update 2 --lr 0.02 --threads 1 --cpu "
        "--save-dir {} {}",
        save_dir, flags);
  }

  double loss(const std::string& model) const {
    succeed("eval data --gen-subset train --tokens-per-sample 12 --cpu --metrics-file scores --path " + model);
    return read_metrics(dir_ / "scores", "valid").back()["loss"];
  }
};

TEST_F(Mixtures, TheBalancingLossIsTheConfigsUnlessAFlagGivesIt) {
  use("mixtral-fused", "off");
  use("mixtral-fused", "on", R"({"output_router_logits": true})");
  EXPECT_THAT(succeed(training("off-run", "--finetune-from-model off")).output, HasSubstr("not trained on"));
  EXPECT_THAT(succeed(training("on-run", "--finetune-from-model on")).output, HasSubstr("--balance-loss 0.7"));
  succeed(training("turned-on", "--finetune-from-model off --balance-loss 0.7 --balance-over model"));
  succeed(training("turned-off", "--finetune-from-model on --balance-loss 0"));
  EXPECT_NE(final_hash("on-run"), final_hash("off-run"));
  EXPECT_EQ(final_hash("turned-on"), final_hash("on-run"));
  EXPECT_EQ(final_hash("turned-off"), final_hash("off-run"));

  succeed(training("other", "--finetune-from-model off --balance-loss 0.25"));
  succeed("export --path other/checkpoint_last.h5 --out out");
  EXPECT_EQ(json("out/config.json")["router_aux_loss_coef"], 0.25);
  EXPECT_EQ(json("out/config.json")["output_router_logits"], false);
}

TEST_F(Mixtures, ExportsHaveTheNamesAndKeysOfTransformers4) {
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {"mixtral-fused", "num_local_experts", "model.layers.1.block_sparse_moe.experts.2.w3.weight"},
      {"qwen3_moe-fused", "num_experts", "model.layers.5.mlp.experts.2.up_proj.weight"},
      {"olmoe-fused", "num_experts", "model.layers.1.mlp.experts.4.down_proj.weight"}};
  for (const auto& [name, key, tensor] : cases) {
    use(name, name);
    succeed(fmt::format("export --path {0} --out {0}-out", name));
    EXPECT_TRUE(json(name + "-out/config.json").contains(key)) << name;
    EXPECT_THAT(TensorFiles(dir_ / (name + "-out") / kWeightsFile).names(),
                AllOf(Contains(tensor), Not(Contains(HasSubstr("gate_up_proj")))));
  }
}

TEST_F(Mixtures, WeightsOfOtherSizesAreRefusedByTensor) {
  use("mixtral", "fewer", R"({"num_local_experts": 3})");
  use("olmoe-fused", "wider", R"({"intermediate_size": 7})");
  use("qwen3_moe", "dense", R"({"mlp_only_layers": [1]})");
  const auto error = [&](const char* folder) { return input_error_of([&] { ModelFile(dir_ / folder); }); };
  EXPECT_THAT(error("fewer"), HasSubstr("block_sparse_moe.gate.weight has the shape [4, 8]"));
  EXPECT_THAT(error("wider"), HasSubstr("gate_up_proj has the shape [5, 12, 8], but the model needs [5, 14, 8]"));
  EXPECT_THAT(error("dense"), HasSubstr("has no model.layers.1.mlp.gate_proj.weight"));
}

TEST_F(Mixtures, EachArchTrainsFromRandomWeightsAndScoresAsItsExports) {
  for (const std::string arch : {"mixtral", "qwen3_moe", "olmoe"}) {
    succeed(training(arch,
                     "--decoder-layers 2 --decoder-embed-dim 16 --decoder-attention-heads 4 --decoder-kv-heads 2 "
                     "--decoder-ffn-embed-dim 8 --experts 5 --active-experts 3 --arch " +
                         arch));
    for (const char* format : {"hf", "fairseq"}) {
      succeed(fmt::format("export --path {0}/checkpoint_last.h5 --format {1} --out {0}/{1}", arch, format));
      EXPECT_EQ(loss(arch + "/" + format), loss(arch + "/checkpoint_last.h5")) << arch << format;
    }
  }
}

TEST_F(Mixtures, AnAdapterLeavesExpertsAndRoutersAlone) {
  use("qwen3_moe-fused", "base");
  const std::string lora = "--finetune-from-model base --lora-rank 2 ";
  EXPECT_THAT(succeed(training("run", lora)).output, HasSubstr("frozen and with no adapter"));
  const double trained = loss("run/checkpoint_last.h5");
  EXPECT_LT(trained, loss("base") - 0.01);
  for (const char* format : {"peft", "hf"}) {
    succeed(fmt::format("export --path run/checkpoint_last.h5 --format {0} --out {0}", format));
    EXPECT_NEAR(loss(format), trained, 1e-5) << format;
  }
  // PEFT would take the bare name for the experts' too.
  Json config = json("peft/adapter_config.json");
  EXPECT_THAT(config["target_modules"].get<Words>(),
              AllOf(IsSupersetOf({"q_proj", "model.layers.0.mlp.up_proj"}), Not(Contains("up_proj"))));

  for (const char* target : {"up_proj", "gate", "router"}) {
    EXPECT_THAT(run(training("new", lora + "--lora-targets q_proj," + target)).errors,
                HasSubstr(fmt::format("--lora-targets {} names model.layers.1.mlp.", target)));
  }
  config["target_modules"] = "all-linear";
  write_file(dir_ / "peft" / kAdapterConfig, config.dump());
  EXPECT_THAT(input_error_of([&] { ModelFile(dir_ / "peft"); }), HasSubstr("no adapter for model.layers.1.mlp.gate"));
}

TEST(Freezing, ListsABlocksExpertsAsOne) {
  const auto frozen = [](const std::string& pattern) {
    ModelSpec spec = describe_hf_folder(recorded("olmoe")).model;
    apply_tuning(spec, {.freeze = {pattern}});
    EXPECT_EQ(frozen_parameters_of(spec).size(), 5 * spec.tuning.frozen.size() * (pattern == "experts" ? 2 : 1));
    return spec.tuning.frozen;
  };
  EXPECT_THAT(frozen("experts"), AllOf(testing::SizeIs(3), Contains("decoder.layers.*.experts.*.fc1.weight")));
  EXPECT_THAT(frozen("1.mlp.experts"), AllOf(testing::SizeIs(3), Contains("decoder.layers.1.experts.*.fc1.weight")));
  EXPECT_THAT(input_error_of([&] { frozen("1.experts.3"); }), HasSubstr("takes decoder.layers.1.experts.3."));
  EXPECT_THAT(input_error_of([&] { frozen("absent"); }), AllOf(HasSubstr("experts.0."), Not(HasSubstr("experts.1."))));
}

}  // namespace
}  // namespace weft::test
