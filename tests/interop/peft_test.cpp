// Adapters in from PEFT, out to it and merged, against what tests/peers/compare_lora.py recorded; and how an adapter or
// a checkpoint finds its base.

#include <nlohmann/json.hpp>
#include <numbers>

#include "core/text.hpp"
#include "interop/hf_folder.hpp"
#include "interop/model_file.hpp"
#include "interop/peft_config.hpp"
#include "support/decoder_text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

Path recorded(const std::string& name) {
  return source_dir() / "tests/interop" / name;
}

Json read_json(const Path& path) {
  return Json::parse(read_file(path));
}

std::map<std::string, std::vector<float>> tensors_in(const Path& path) {
  const Safetensors file(path);
  std::map<std::string, std::vector<float>> tensors;
  for (const auto& [name, entry] : file.entries()) {
    std::vector<float>& values = tensors[fmt::format("{} of {} rows", name, entry.shape.at(0))];
    values.resize(entry.shape[0] * entry.shape.at(1));
    file.read(name, 0, values);
  }
  return tensors;
}

class Peft : public ProgramTest {
 protected:
  // Makes the folders base, adapter and data.
  void use(const std::string& name) {
    const std::string base = cases_[name]["base"];
    fs::copy(recorded(base), dir_ / "base");
    fs::copy(recorded("adapters/" + name), dir_ / "adapter");
    if (base.starts_with("pairs")) {
      const Json pair = read_json(recorded(base + ".json"));
      const Words languages = pair["languages"];
      write_file(dir_ / ("text." + languages[0]), join(pair["sources"].get<Words>(), "\n") + "\n");
      write_file(dir_ / ("text." + languages[1]), join(pair["targets"].get<Words>(), "\n") + "\n");
      succeed(fmt::format("prep --model base --trainpref text --destdir data -s {} -t {}", languages[0], languages[1]));
      samples_ = "";
      return;
    }
    succeed(write_decoder_text(dir_.path()));
  }

  std::string tuning(const std::string& model, const std::string& save_dir) const {
    return fmt::format("train data --finetune-from-model {} --save-dir {} {} {} {} ", model, save_dir,
                       cases_["train"].get<std::string>(), samples_, device_flags());
  }

  std::string scoring(const std::string& model) const {
    return fmt::format("eval data --gen-subset train --metrics-file scores --path {} {} {}", model, samples_,
                       device_flags());
  }

  double nats(const std::string& model, const std::string& layout = "1") const {
    succeed(scoring(model), layout);
    return read_metrics(dir_ / "scores", "valid").back()["loss"] * std::numbers::ln2;
  }

  void patch(const std::string& keys) const {
    Json config = read_json(dir_ / "adapter" / kAdapterConfig);
    config.merge_patch(Json::parse(keys));
    write_file(dir_ / "adapter" / kAdapterConfig, config.dump());
  }

  void expect_refusal(const std::string& arguments, const std::string& words) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.exit_code, 2) << arguments << outcome.all();
    EXPECT_THAT(outcome.errors, HasSubstr(words)) << arguments;
  }

  // The same model, but for one bit of one weight.
  void copy_with_a_change(const std::string& from, const std::string& to) const {
    fs::copy(dir_ / from, dir_ / to);
    std::string bytes = read_file(dir_ / to / kWeightsFile);
    bytes[bytes.size() - 2] ^= 1;
    write_file(dir_ / to / kWeightsFile, bytes);
  }

  const Json cases_ = read_json(recorded("adapters/cases.json"));
  std::string samples_ = "--tokens-per-sample 12";
};

class Adapter : public Peft, public testing::WithParamInterface<std::string> {};

TEST_P(Adapter, IsScoredTrainedExportedAndMergedAsInPeft) {
  use(GetParam());
  std::vector<double> expected = cases_[GetParam()]["nats"];
  const double trained = expected.back();
  expected.pop_back();
  EXPECT_NEAR(nats("adapter --base-model base"), expected.front(), 2e-5);

  succeed("export --path adapter --base-model base --format peft --out same");
  EXPECT_EQ(tensors_in(dir_ / "same" / kAdapterWeights), tensors_in(dir_ / "adapter" / kAdapterWeights));
  EXPECT_EQ(read_json(dir_ / "same" / kAdapterConfig)["fan_in_fan_out"], GetParam() == "gpt2");

  const int batches = cases_[GetParam()]["samples"];
  succeed(tuning("adapter --base-model base", "run") + fmt::format("--batches-per-update {}", batches), "1+2");
  std::vector<double> losses = column(metrics("run", "update"), "loss");
  for (double& loss : losses) loss *= std::numbers::ln2;
  EXPECT_THAT(losses, Pointwise(DoubleNear(5e-5), expected));

  fs::remove_all(dir_ / "adapter");  // the checkpoint needs only the base
  EXPECT_NEAR(nats("run/checkpoint_last.h5", "1+2"), trained, 5e-5);
  for (const char* format : {"peft", "hf"}) {
    succeed(fmt::format("export --path run/checkpoint_last.h5 --format {0} --out {0}", format));
    EXPECT_NEAR(nats(format), trained, 5e-5) << format;
  }
  EXPECT_FALSE(fs::exists(dir_ / "peft" / kHfConfig));
  EXPECT_FALSE(fs::exists(dir_ / "hf" / kAdapterConfig));
}

INSTANTIATE_TEST_SUITE_P(, Adapter, testing::Values("llama", "qwen3", "gpt2", "phi3", "gpt_neox", "bart"),
                         [](const auto& test) { return test.param; });

TEST_F(Peft, TheConfigChoosesModulesAsPeftDoes) {
  fs::copy(recorded("adapters/llama"), dir_ / "adapter");
  const auto targets = [&](const char* keys) {
    patch(keys);
    ModelSpec spec = describe_hf_folder(recorded("decoders/mistral")).model;
    PeftConfig(dir_ / "adapter").apply_to(spec);
    const std::vector<std::string> chosen = spec.tuning.targets;
    write_file(dir_ / kAdapterConfig, write_peft_config(spec, "base"));
    PeftConfig(dir_.path()).apply_to(spec);
    EXPECT_EQ(spec.tuning.targets, chosen) << keys;
    return chosen;
  };
  EXPECT_EQ(targets(R"({"target_modules": "all-linear"})").size(), 7);
  EXPECT_THAT(targets(R"({"exclude_modules": ".*(attn|gate).*"})"),
              ElementsAre("decoder.layers.*.fc1", "decoder.layers.*.fc2"));
  EXPECT_THAT(targets(R"({"target_modules": ".*\\.mlp\\.\\w+", "exclude_modules": ["gate_proj", "0.mlp.up_proj"]})"),
              ElementsAre("decoder.layers.*.fc2", "decoder.layers.1.fc1"));
  EXPECT_THAT(targets(R"({"target_modules": ["o_proj", "proj", "absent"], "layers_to_transform": 1})"),
              ElementsAre("decoder.layers.1.self_attn.out_proj"));
  EXPECT_THAT(targets(R"({"target_modules": ["o_proj", "model.layers.0.mlp.down_proj"], "layers_pattern": "h"})"),
              ElementsAre("decoder.layers.0.fc2"));
}

TEST_F(Peft, WhatWeftLacksIsRefusedByItsKey) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"use_dora": true})", "use_dora is true"},
      {R"({"rank_pattern": {"q_proj": 1}})", "rank_pattern is"},
      {R"({"alpha_pattern": {"q_proj": 1}})", "alpha_pattern is"},
      {R"({"modules_to_save": ["lm_head"]})", "modules_to_save is"},
      {R"({"bias": "lora_only"})", "bias is"},
      {R"({"lora_bias": true})", "lora_bias is"},
      {R"({"layer_replication": [[0, 2]]})", "layer_replication is"},
      {R"({"init_lora_weights": "pissa"})", "init_lora_weights is"},
      {R"({"of_a_later_release": 0})", "of_a_later_release is"},
      {R"({"peft_type": "IA3"})", "peft_type is"},
      {R"({"task_type": "SEQ_CLS"})", "task_type is"},
      {R"({"r": 0})", "r is 0"},
      {R"({"target_modules": null})", "target_modules is absent"},
      {R"({"target_modules": "q_proj"})", "leaves no linear layer"},
      {R"({"target_modules": "["})", "regular expression"},
      {R"({"target_modules": [1]})", "list of names"},
      {R"({"r": 2})", "has the shape"},
      {R"({"target_modules": "all-linear"})", "has no base_model.model.model.layers.0."},
      {R"({"target_modules": ["q_proj"]})", "has a base_model.model.model.layers.0.mlp.up_proj.lora_A.weight"}};
  for (const auto& [keys, words] : cases) {
    fs::remove_all(dir_ / "adapter");
    fs::copy(recorded("adapters/qwen3"), dir_ / "adapter");
    patch(keys);
    EXPECT_THAT(input_error_of([&] { ModelFile(dir_ / "adapter", std::nullopt, recorded("decoders/qwen3")); }),
                HasSubstr(words));
  }
}

TEST_F(Peft, AnAdapterFindsItsBase) {
  use("qwen3");
  const double expected = cases_["qwen3"]["nats"][0];
  expect_refusal(scoring("adapter"), "'someone/qwen3' is no Hugging Face folder here");
  expect_refusal(scoring("base --base-model base"), "Leave out --base-model");
  patch(R"({"base_model_name_or_path": "base"})");
  write_file(dir_ / "adapter" / kAdapterConfig, "\xEF\xBB\xBF" + read_file(dir_ / "adapter" / kAdapterConfig) + "\r\n");
  EXPECT_NEAR(nats("adapter/adapter_model.safetensors"), expected, 2e-5);
  EXPECT_THAT(succeed("plan --finetune-from-model adapter --batch-size 1 --cpu --json").output,
              HasSubstr("trained_parameters"));

  fs::copy(dir_ / "base", dir_ / "adapter");
  fs::remove_all(dir_ / "base");
  EXPECT_NEAR(nats("adapter"), expected, 2e-5);
  fs::rename(dir_ / "adapter" / kAdapterWeights, dir_ / "adapter/adapter_model.bin");
  expect_refusal(scoring("adapter"), "no pickles");
}

TEST_F(Peft, ABaseMayMoveButNotChange) {
  use("llama");
  succeed(tuning("base", "run") + "--lora-rank 2 --max-update 2");
  succeed(tuning("base", "whole") + "--lora-rank 2 --max-update 3");
  const double expected = nats("run/checkpoint_last.h5");
  fs::rename(dir_ / "base", dir_ / "moved");
  succeed("export --path run/checkpoint_last.h5 --format peft --out peft");  // which does not need it
  copy_with_a_change("moved", "other");
  fs::copy(recorded("decoders/qwen3"), dir_ / "qwen3");
  for (const std::string model : {"run/checkpoint_last.h5", "peft"}) {
    expect_refusal(scoring(model), "--base-model");
    EXPECT_EQ(nats(model + " --base-model moved"), expected);
    const std::string wrong = model + " --base-model other";
    for (const std::string& command : {scoring(wrong), tuning(wrong, "next"), "export --out out --path " + wrong,
                                       "export --out out --format peft --path " + wrong})
      expect_refusal(command, "other is not the base of " + model);
  }
  EXPECT_FALSE(fs::exists(dir_ / "out"));
  expect_refusal(scoring("run/checkpoint_last.h5 --base-model qwen3"), "it holds another model");
  expect_refusal(scoring("run/checkpoint_last.h5 --base-model run/checkpoint_last.h5"), "its own base");
  succeed(tuning("base --base-model moved", "run") + "--lora-rank 2 --max-update 3");
  EXPECT_EQ(final_hash("run"), final_hash("whole"));
}

// Each run's first loss is that of the model that it starts from.
TEST_F(Peft, RunsBuildOnEachOther) {
  use("llama");
  const std::string all = fmt::format("--max-update 2 --batches-per-update {} ", cases_["llama"]["samples"].get<int>());
  std::string start = "base";
  int number = 0;
  for (const char* flags : {"--freeze mlp,embed_tokens", "--freeze self_attn", "--lora-rank 2", ""}) {
    const std::string name = std::to_string(++number);
    succeed(tuning(start, name) + all + flags);
    EXPECT_NEAR(metrics(name, "update").front()["loss"] * std::numbers::ln2, nats(start), 1e-5) << flags;
    start = name + "/checkpoint_last.h5";
  }
  const double expected = nats(start);
  expect_refusal("export --path 2/checkpoint_last.h5 --format peft --out none", "--lora-rank");
  for (const char* earlier : {"1", "2", "3"}) fs::remove_all(dir_ / earlier);  // the last run has what it needs
  succeed("export --path 4/checkpoint_last.h5 --out out");
  EXPECT_NEAR(nats("out"), expected, 1e-5);
  fs::rename(dir_ / "base", dir_ / "moved");
  expect_refusal(scoring(start), ".h5 with --base-model");
}

TEST_F(Peft, AnAdapterOnRandomWeightsMergesIntoFairseqsFormatAndGenerates) {
  prepare_data(40);
  succeed(training("run", "--lora-rank 2 --lora-alpha 40 --max-update 3 --batch-size 2 --seed 7"));
  succeed("export --path run/checkpoint_last.h5 --format fairseq --out out");
  samples_ = "--gen-subset valid";
  const double validated = metrics("run", "valid").back()["loss"] * std::numbers::ln2;
  EXPECT_NEAR(nats("run/checkpoint_last.h5"), validated, 1e-5);
  EXPECT_NEAR(nats("out"), validated, 1e-5);
  const auto continued = [&](const std::string& model) {
    return succeed("generate --cpu --max-len-b 8 --min-len 8 --path " + model, "1", "\n").output;
  };
  EXPECT_EQ(continued("run/checkpoint_last.h5"), continued("out"));
  expect_refusal("export --path run/checkpoint_last.h5 --format peft --out peft", "random weights");
}

TEST_F(Peft, AMeanIsThatOfTheMergedModels) {
  use("phi3");
  for (const std::string model : {"adapter --base-model base --out one", "base --out zero"})
    succeed("export --path " + model);
  patch(R"({"base_model_name_or_path": "base"})");
  succeed("export --path adapter:base --out mean");
  succeed("export --path one:zero --out expected");
  EXPECT_EQ(read_file(dir_ / "mean" / kWeightsFile), read_file(dir_ / "expected" / kWeightsFile));
  expect_refusal("export --path adapter:adapter --format peft --out none", "takes one model");
}

TEST_F(Peft, AnAdapterCannotSayThatItsRunChangedTheConfig) {
  use("llama");
  succeed(tuning("base", "run") + "--lora-rank 2 --max-update 1 --rope-theta 50");
  expect_refusal("export --path run/checkpoint_last.h5 --format peft --out peft", "--rope-theta was");
  succeed("export --path run/checkpoint_last.h5 --out hf");
  EXPECT_NEAR(nats("hf"), nats("run/checkpoint_last.h5"), 1e-5);
}

TEST_F(Peft, AnAdaptersTokenizerAndTemplateComeBeforeItsBases) {
  write_file(dir_ / "text", sample_text(20, 1));
  succeed("prep --trainpref text --bpe bytes --destdir data");
  succeed(training("first", "--arch llama --max-update 1 --batch-size 1 --disable-validation"));
  succeed("export --path first/checkpoint_last.h5 --out base");
  write_file(dir_ / "base/chat_template.jinja", "the base's");
  succeed(tuning("base", "run") + "--lora-rank 2 --max-update 1");
  succeed("export --path run/checkpoint_last.h5 --format peft --out adapter");
  EXPECT_EQ(read_file(dir_ / "adapter/chat_template.jinja"), "the base's");
  EXPECT_EQ(read_file(dir_ / "adapter/tokenizer.json"), read_file(dir_ / "base/tokenizer.json"));

  write_file(dir_ / "adapter/chat_template.jinja", "its own");
  Json settings = read_json(dir_ / "adapter/tokenizer_config.json");
  settings["model_max_length"] = 7;
  write_file(dir_ / "adapter/tokenizer_config.json", settings.dump());
  succeed("export --path adapter --out one");
  EXPECT_EQ(read_json(dir_ / "one/tokenizer_config.json"), settings);
  fs::remove(dir_ / "adapter/tokenizer.json");
  succeed("export --path adapter --out two");
  for (const char* folder : {"one", "two"}) {
    EXPECT_EQ(read_file(dir_ / folder / "chat_template.jinja"), "its own");
    EXPECT_EQ(read_file(dir_ / folder / "tokenizer.json"), read_file(dir_ / "base/tokenizer.json"));
  }
}

}  // namespace
}  // namespace weft::test
