#pragma once

#include <nlohmann/json.hpp>

#include "corpus/corpus.hpp"
#include "interop/hf_folder.hpp"
#include "interop/model_file.hpp"
#include "interop/tensor_files.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft::test {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Ids = std::vector<int32_t>;
using Weights = std::map<std::string, std::vector<float>>;
using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr int32_t kEos = 0;
inline constexpr int32_t kBos = 270;
inline constexpr int32_t kEot = 271;
inline constexpr int64_t kWidth = 8;
inline constexpr const char* kTable = "model.embed_tokens.weight";
inline constexpr const char* kStartTemplate = R"({"post_processor": {
    "single": [{"SpecialToken": {"id": "<|bos|>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<|bos|>": {"ids": [270]}}}})";

// Each test edits a copy of the recorded Llama.
class Pretrained : public WithRefusals<> {
 protected:
  void SetUp() override {
    fs::copy(source_dir() / "tests/interop/hf/llama", dir_ / "plain");
    Json tokenizer = json("plain/tokenizer.json");
    tokenizer["added_tokens"].push_back({{"id", kBos}, {"content", "<|bos|>"}, {"special", true}});
    tokenizer["added_tokens"].push_back({{"id", kEot}, {"content", "<|eot|>"}, {"special", true}});
    write_file(dir_ / "plain/tokenizer.json", tokenizer.dump());
    copy("plain", "model");
    patch("model/tokenizer.json", kStartTemplate);
    write_file(dir_ / "text", "the ferry leaves at nine\nbring a coat\n\nwe meet by the north gate\nso be it\n");
  }

  Json json(const std::string& file) const { return Json::parse(read_file(dir_ / file)); }
  void copy(const std::string& from, const std::string& to) const { fs::copy(dir_ / from, dir_ / to); }

  void patch(const std::string& file, const std::string& changes) const {
    Json contents = fs::exists(dir_ / file) ? json(file) : Json::object();
    contents.merge_patch(Json::parse(changes));
    write_file(dir_ / file, contents.dump());
  }

  // Writes model.safetensors, which is read in place of the recorded parts.
  void edit_weights(const std::string& folder, const std::function<void(Weights&)>& edit) const {
    const TensorFiles tensors(source_dir() / "tests/interop/hf/llama/model.safetensors.index.json");
    Weights weights;
    for (const std::string& name : tensors.names()) {
      const std::vector<int64_t>& shape = tensors.shape(name);
      weights[name].resize(shape.front() * (shape.size() == 2 ? shape.back() : 1));
      tensors.read({name}, 1, 0, weights[name]);
    }
    edit(weights);
    SafetensorsWriter::Shapes shapes;
    for (const auto& [name, values] : weights) shapes[name] = tensors.shape(name);
    const SafetensorsWriter writer(dir_ / folder / kWeightsFile, DType::f32, shapes, {});
    for (const auto& [name, values] : weights) writer.write({name}, 1, 0, values);
  }

  // A Llama 2 folder: tokenizer.model, in which <s> is 0 and </s> is 2.
  void make_sentencepiece_folder(const std::string& folder, unsigned seed) const {
    copy("plain", folder);
    fs::remove(dir_ / folder / "tokenizer.json");
    write_file(dir_ / folder / "tokenizer.model",
               learn_sentencepiece(sample_text(60, seed) + read_file(dir_ / "text"), 48));
    write_file(dir_ / folder / "tokenizer_config.json", R"({"add_bos_token": true, "eos_token": "</s>"})");
  }

  void prepare(const std::string& flags, const std::string& data = "data") const {
    succeed(fmt::format("prep --trainpref text --validpref text --destdir {} {}", data, flags));
  }

  Ids ids_in(const std::string& data, const std::string& split = "train") const {
    const std::unique_ptr<Corpus> corpus = open_corpus(dir_ / data, split);
    Ids ids(corpus->info().tokens);
    corpus->read_tokens(0, ids);
    return ids;
  }

  Ids encoded(const std::string& folder, const std::string& text) const {
    Ids ids;
    make_tokenizer(describe_hf_folder(dir_ / folder).tokenizers.target)->encode(text, ids);
    return ids;
  }

  double loss(const std::string& model, const std::string& flags = "", const std::string& data = "data") const {
    succeed(fmt::format("eval {} --gen-subset valid --cpu --threads 1 --metrics-file scores --path {} {}", data, model,
                        flags));
    return read_metrics(dir_ / "scores", "valid").back()["loss"];
  }

  static std::string tuning(const std::string& model, const std::string& save_dir, int updates) {
    return fmt::format(
        "train data --cpu --threads 1 --finetune-from-model {} --save-dir {} --max-update {} --tokens-per-sample 16 "
        "--batch-size 2 --lr 0.01",
        model, save_dir, updates);
  }

  // A model with no start token reads the end-of-text token before each document. This one has the start token's row
  // there, so it must score as `model` does.
  void make_twin() const {
    copy("plain", "twin");
    edit_weights("twin", [](Weights& w) { std::copy_n(&w[kTable][kBos * kWidth], kWidth, &w[kTable][kEos * kWidth]); });
  }
};

}  // namespace weft::test
