// Hugging Face models in and out, against the cases that tests/peers/record_hf_cases.py recorded from transformers.

#include <nlohmann/json.hpp>
#include <numbers>
#include <numeric>
#include <random>

#include "checkpoint/hf_config.hpp"
#include "checkpoint/hf_folder.hpp"
#include "checkpoint/safetensors_writer.hpp"
#include "checkpoint/weights_in.hpp"
#include "program.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;

Path recorded(const std::string& name) {
  return source_dir() / "tests/app/hf" / name;
}

Json read_json(const Path& path) {
  return Json::parse(read_file(path));
}

TEST(HfConfig, IsRefusedByTheKeyThatCannotBeHonoured) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"gpt2", R"({"model_type": "bert"})", "model_type"},
      {"gpt2", R"({"activation_function": "mish"})", "activation_function"},
      {"gpt2", R"({"scale_attn_by_inverse_layer_idx": true})", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"({"scale_attn_weights": false})", "scale_attn_weights"},
      {"gpt2", R"({"n_head": 5})", "n_head"},
      {"gpt2", R"({"n_layer": "2"})", "n_layer"},
      {"gpt2", R"({"vocab_size": 1000000000000})", "vocab_size"},
      {"gpt2", R"({"architectures": ["GPT2ForTokenClassification"]})", "architectures"},
      {"llama", R"({"hidden_act": "gelu"})", "hidden_act"},
      {"llama", R"({"rope_scaling": {"type": "linear", "factor": 2}})", "rope_scaling.type"},
      {"llama", R"({"rope_parameters": {"rope_type": "yarn"}})", "rope_parameters.rope_type"},
      {"llama", R"({"rope_parameters": {"factor": null}})", "rope_parameters.factor"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads"},
      {"llama", R"({"mlp_bias": true})", "mlp_bias"},
      {"llama", R"({"model_type": "mistral", "sliding_window": 16})", "sliding_window"},
      {"llama", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
  };
  for (const auto& [name, patch, key] : cases) {
    Json config = read_json(recorded(name) / "config.json");
    config.merge_patch(Json::parse(patch));
    EXPECT_THAT(input_error_of([&] { read_hf_config(config.dump(), "c"); }), HasSubstr(fmt::format("c: {} is ", key)));
  }
}

TEST(HfFolder, IsRefusedIfItsFilesDisagree) {
  const auto error_with = [](const char* file, const char* patch) {
    const TempDir dir;
    std::filesystem::copy(recorded("llama"), dir.path());
    Json json = read_json(dir / file);
    json.merge_patch(Json::parse(patch));
    write_file(dir / file, json.dump());
    return input_error_of([&] { const ModelFile model(dir.path()); });
  };
  EXPECT_EQ(error_with("config.json", "{}"), "");
  EXPECT_THAT(error_with("config.json", R"({"num_hidden_layers": 4000})"), HasSubstr("has no model.layers.2."));
  EXPECT_THAT(error_with("config.json", R"({"num_hidden_layers": 1})"), HasSubstr("has a model.layers.1."));
  EXPECT_THAT(error_with("config.json", R"({"vocab_size": 2000000000})"), HasSubstr("has the shape [272, 8]"));
  EXPECT_THAT(error_with("config.json", R"({"tie_word_embeddings": true})"), HasSubstr("has a lm_head.weight"));
  const char* index = "model.safetensors.index.json";
  EXPECT_THAT(error_with(index, R"({"weight_map": {"x": "../x.safetensors"}})"), HasSubstr("its own folder"));
  EXPECT_THAT(error_with(index, R"({"weight_map": {"x": "lost.safetensors"}})"), HasSubstr("lost.safetensors"));
}

TEST(TensorFiles, AnyRunOfATransposedPartIsReadAsItWasWritten) {
  const TempDir dir;
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t rows = 1 + below(6), cols = 1 + below(6), cut = below(rows) * cols;
    const TensorPlace place{"w", {cols, 3 * rows}, 2 * rows, true};
    std::vector<float> values(rows * cols);
    std::iota(values.begin(), values.end(), 1.0F);
    const SafetensorsWriter writer(dir / "w.safetensors", DType::bf16, {{"w", place.shape}}, {});
    writer.write(place, cols, cut / cols, std::span(values).subspan(cut));
    writer.write(place, cols, 0, std::span(values).first(cut));

    const int64_t first = below(rows * cols);
    std::vector<float> run(1 + below(rows * cols - first));
    TensorFiles(dir / "w.safetensors").read(place, cols, first, run);
    EXPECT_EQ(run, std::vector(values.begin() + first, values.begin() + first + std::ssize(run)));
  }
}

}  // namespace
}  // namespace weft::test
