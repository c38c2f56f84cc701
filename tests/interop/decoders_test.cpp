// Each decoder family, against the cases that tests/peers/compare_decoders.py recorded from transformers.

#include <nlohmann/json.hpp>
#include <numbers>

#include "interop/hf_folder.hpp"
#include "interop/tensor_files.hpp"
#include "support/decoder_text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;

Path recorded(const std::string& name) {
  return source_dir() / "tests/interop/decoders" / name;
}

Json read_json(const Path& path) {
  return Json::parse(read_file(path));
}

class Decoders : public ProgramTest {
 protected:
  void use(const std::string& name) const {
    std::filesystem::copy(recorded(name), dir_ / "model");
    succeed(write_decoder_text(dir_.path()));
  }

  std::string setting(const char* key) const { return cases_[key]; }

  std::string tuning(const std::string& model, const std::string& save_dir) const {
    return fmt::format("train data --finetune-from-model {} --save-dir {} {} {} ", model, save_dir, setting("train"),
                       device_flags());
  }

  // Before each update, and then that of the run's export.
  std::vector<double> nats_of(const std::string& run) const {
    succeed(fmt::format("export --path {0}/checkpoint_last.h5 --out {0}/out --max-shard-gb 2e-6", run));
    succeed(
        fmt::format("eval data --gen-subset train --path {0}/out --tokens-per-sample 12 --metrics-file {0}/scores {1}",
                    run, device_flags()));
    std::vector<double> nats = column(metrics(run, "update"), "loss");
    nats.push_back(read_metrics(dir_ / run / "scores", "valid").back()["loss"]);
    for (double& loss : nats) loss *= std::numbers::ln2;
    return nats;
  }

  const Json cases_ = read_json(recorded("cases.json"));
};

class Decoder : public Decoders, public testing::WithParamInterface<std::string> {};

TEST_P(Decoder, TrainsAndContinuesAsInTransformers) {
  use(GetParam());
  succeed(tuning("model", "run") + cases_[GetParam()].value("flags", ""), "1+2");
  EXPECT_THAT(nats_of("run"), Pointwise(DoubleNear(2e-5), cases_[GetParam()]["nats"].get<std::vector<double>>()));
  if (const Json& expected = cases_[GetParam()]; expected.contains("balance")) {
    EXPECT_THAT(column(metrics("run", "update"), "balance_loss"),
                Pointwise(DoubleNear(2e-5), expected["balance"].get<std::vector<double>>()));
    EXPECT_EQ(metrics("run", "experts").at(0).fields.at("tokens"), expected["load"].dump());
  }
  EXPECT_THAT(files_in("run/out"), testing::Contains(kWeightsIndex));
  const std::string generate = fmt::format("generate data --path model {} {}", setting("generate"), device_flags());
  EXPECT_EQ(succeed(generate, "1", setting("prompt") + "\n").output,
            cases_[GetParam()]["continued"].get<std::string>() + "\n");
}

INSTANTIATE_TEST_SUITE_P(, Decoder,
                         testing::Values("llama-attention_bias", "llama-mlp_bias", "mistral", "qwen2", "qwen3",
                                         "gemma2", "gemma3_text", "olmo2", "phi3-long", "phi3-short", "smollm3",
                                         "gpt_neox", "gpt_neox-serial", "mixtral", "mixtral-fused", "qwen3_moe",
                                         "qwen3_moe-fused", "olmoe", "olmoe-fused"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_F(Decoders, Phi3MayNameTheCodeThatTransformersHasTakenIn) {
  use("phi3-short");
  Json config = read_json(dir_ / "model/config.json");
  config["auto_map"] = {{"AutoConfig", "configuration_phi3.Phi3Config"}};
  write_file(dir_ / "model/config.json", config.dump());
  succeed("export --path model --out out");
  EXPECT_FALSE(read_json(dir_ / "out/config.json").contains("auto_map"));
}

TEST_F(Decoders, FineTuningMayChangeWhatHasNoWeightsAndAResumeMayNot) {
  use("mistral");
  const std::string changes = "--rope-theta 50 --rope-scaling yarn --rope-factor 4 --sliding-window 3";
  succeed(tuning("model", "flags") + changes);
  std::filesystem::copy(dir_ / "model", dir_ / "edited");
  Json config = read_json(dir_ / "model/config.json");
  config.merge_patch(
      Json::parse(R"({"sliding_window": 3, "rope_parameters": {"rope_theta": 50, "rope_type": "yarn", "factor": 4}})"));
  write_file(dir_ / "edited/config.json", config.dump());
  succeed(tuning("edited", "config"));
  EXPECT_EQ(final_hash("flags"), final_hash("config"));
  EXPECT_EQ(nats_of("flags"), nats_of("config"));

  EXPECT_THAT(succeed(tuning("model", "flags") + changes + " --max-update 4").output, HasSubstr("resuming"));
  const std::pair<std::string, const char*> refusals[] = {
      {tuning("model", "flags") + "--max-update 5", "--rope-theta was 50.0, now 7.0"},
      {tuning("model", "new") + "--rope-factor 2", "--rope-factor needs --rope-scaling"},
      {tuning("model", "new") + "--rope-scaling linear", "--rope-scaling needs --rope-factor"},
      {tuning("model", "new") + "--rope-local-theta 9", "--rope-local-theta needs"},
      {tuning("model", "new") + "--decoder-head-dim 2", "--decoder-head-dim was 6, now 2"}};
  for (const auto& [command, words] : refusals) EXPECT_THAT(run(command).errors, HasSubstr(words));
}

TEST_F(Decoders, ARunKeepsThePaddingIdThatItBeganWith) {
  use("mistral");
  const std::string padded = read_file(dir_ / "model/config.json");
  Json plain = Json::parse(padded);
  plain["pad_token_id"] = nullptr;
  for (const auto& [name, first, later] :
       {std::tuple<std::string, std::string, std::string>{"plain", plain.dump(), padded},
        {"padded", padded, plain.dump()}}) {
    write_file(dir_ / "model/config.json", first);
    succeed(tuning("model", name));
    succeed(tuning("model", "broken-" + name) + "--max-update 1");
    write_file(dir_ / "model/config.json", later);
    succeed(tuning("model", "broken-" + name) + "--max-update 2");
    succeed(tuning("model", "broken-" + name));
    EXPECT_EQ(final_hash("broken-" + name), final_hash(name));
  }
  EXPECT_NE(final_hash("plain"), final_hash("padded"));
}

TEST(DecoderConfig, EachArchComesBackFromItsConfig) {
  for (const Family& family : families()) {
    for (const ModelSpec& arch : family.archs) {
      if (!family.hf || arch.encoder) continue;
      const ModelSpec spec = configure_model({arch.arch, {{"decoder-layers", 7}}}, {.size = 99, .eos_id = 5}, 64);
      const std::string config = write_hf_config(spec, DType::f32, "");
      EXPECT_THAT(model_changes(spec, read_hf_config(config, "c")), IsEmpty()) << config;
    }
  }
}

ModelSpec patched(const char* name, const char* patch) {
  Json config = read_json(recorded(name) / "config.json");
  config.merge_patch(Json::parse(patch));
  return read_hf_config(config.dump(), "c");
}

TEST(DecoderConfig, TheSpellingsOfTransformers4GiveTheSameModels) {
  const std::pair<const char*, const char*> cases[] = {
      {"gemma3_text", R"({"rope_parameters": null, "layer_types": null, "sliding_window_pattern": 2, "rope_theta": 20,
                          "rope_local_base_freq": 7, "rope_scaling": {"rope_type": "linear", "factor": 2.5}})"},
      {"gemma2", R"({"rope_parameters": null, "layer_types": null, "rope_theta": 7})"},
      {"qwen2", R"({"layer_types": null})"},
      {"smollm3", R"({"layer_types": null, "no_rope_layers": null})"},
      {"qwen3_moe", R"({"num_local_experts": null, "num_experts": 4, "max_window_layers": 2, "qkv_bias": false})"},
      {"qwen3_moe-fused", R"({"decoder_sparse_step": 1, "mlp_only_layers": [0, 2, 3, 4, 9]})"},
      {"olmoe", R"({"num_experts": null, "num_local_experts": 5})"},
      {"gpt_neox", R"({"rope_parameters": null, "rotary_pct": 0.7, "rotary_emb_base": 7})"},
      {"phi3-long", R"({"rope_parameters": null, "rope_theta": 11, "partial_rotary_factor": 0.7,
                        "rope_scaling": {"type": "su", "short_factor": [1.1, 1.6], "long_factor": [2.3, 4.1]}})"}};
  for (const auto& [name, patch] : cases)
    EXPECT_THAT(model_changes(patched(name, "{}"), patched(name, patch)), IsEmpty());
}

TEST(DecoderConfig, IsRefusedByTheKeyThatCannotBeHonoured) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"mistral", R"({"layer_types": ["full_attention", "sliding_attention"]})", "layer_types"},
      {"qwen2", R"({"layer_types": ["full_attention", "chunked_attention"]})", "layer_types"},
      {"qwen2", R"({"use_sliding_window": false})", "layer_types"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "layer_types"},
      {"qwen3", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "rope_parameters.partial_rotary_factor"},
      {"gemma2", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma2", R"({"final_logit_softcapping": 0})", "final_logit_softcapping"},
      {"gemma3_text", R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping"},
      {"gemma3_text", R"({"rope_parameters": {"rope_theta": 5}})", "rope_parameters.rope_theta"},
      {"gemma3_text", R"({"rope_scaling": {"type": "yarn"}})", "rope_scaling.type"},
      {"olmo2", R"({"pad_token_id": 16})", "pad_token_id"},
      {"phi3-long", R"({"rope_parameters": {"long_factor": [1]}})", "rope_parameters.long_factor"},
      {"phi3-long", R"({"rope_parameters": {"rope_type": "linear"}})", "rope_parameters.rope_type"},
      {"smollm3", R"({"no_rope_layers": [1]})", "no_rope_layers"},
      {"mixtral", R"({"router_jitter_noise": 0.01})", "router_jitter_noise"},
      {"mixtral", R"({"num_experts": 5})", "num_local_experts"},
      {"mixtral", R"({"num_experts_per_tok": 5})", "num_experts_per_tok"},
      {"mixtral", R"({"norm_topk_prob": false})", "norm_topk_prob"},
      {"mixtral", R"({"router_aux_loss_coef": -1})", "router_aux_loss_coef"},
      {"qwen3_moe", R"({"mlp_only_layers": ["0"]})", "mlp_only_layers"},
      {"qwen3_moe", R"({"decoder_sparse_step": 0})", "decoder_sparse_step"},
      {"qwen3_moe", R"({"shared_expert_intermediate_size": 8})", "shared_expert_intermediate_size"},
      {"qwen3_moe-fused", R"({"max_window_layers": 2})", "max_window_layers"},
      {"olmoe", R"({"clip_qkv": 8})", "clip_qkv"},
      {"olmoe", R"({"head_dim": 4})", "head_dim"},
      {"olmoe", R"({"sliding_window": 4})", "sliding_window"},
      {"gpt_neox", R"({"rope_theta": 8})", "rope_theta"},
      {"gpt_neox", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "rope_parameters.partial_rotary_factor"}};
  for (const auto& [name, patch, key] : cases)
    EXPECT_THAT(input_error_of([&] { patched(name, patch); }), HasSubstr(fmt::format("c: {} is ", key)));
}

TEST(DecoderConfig, OnlyWhatVersion1WouldMisreadHasVersion2) {
  EXPECT_EQ(format_version(patched("llama-mlp_bias", "{}")), 2);
  EXPECT_EQ(format_version(patched("mistral", R"({"pad_token_id": null, "hidden_act": "gelu"})")), 2);
  EXPECT_EQ(format_version(patched("mistral", "{}")), 2);
  EXPECT_EQ(format_version(patched("mistral", R"({"pad_token_id": 16})")), 1);
  EXPECT_EQ(format_version(patched(
                "mistral", R"({"pad_token_id": null, "rope_parameters": {"rope_type": "linear", "factor": 2}})")),
            2);
  const ModelSpec llama3 = patched("llama-mlp_bias", R"({"attention_bias": true})");
  EXPECT_EQ(format_version(llama3), 1);
  Json stored = Json::parse(to_json(llama3));
  for (const char* key : {"--rope-scaling", "MLP biases", "attention output bias"}) EXPECT_EQ(stored.erase(key), 1);
  EXPECT_EQ(to_json(spec_from_json(stored.dump())), to_json(llama3));
}

}  // namespace
}  // namespace weft::test
