// The files of a Hugging Face folder, of PEFT's adapter or of Weft's own export, by name. They are exported again.
#include <cstring>

#include "core/folder.hpp"
#include "fuzz.hpp"
#include "interop/export.hpp"
#include "interop/hf_folder.hpp"
#include "interop/model_file.hpp"
#include "interop/peft_config.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr size_t kTensorBytes = 40 << 10;  // enough for each seed's

constexpr const char* kTokenizer = R"({"added_tokens":[{"id":1,"content":"<s>","special":true}],
"pre_tokenizer":{"type":"ByteLevel"},"model":{"vocab":{"a":0},"merges":[]},"post_processor":{"processors":[
{"single":[{"SpecialToken":{"id":"s"}}],"special_tokens":{"s":{"ids":[1]}}}]}})";

std::string header_of(const std::string& bytes) {
  uint64_t size = 0;
  std::memcpy(&size, bytes.data(), sizeof size);
  return bytes.substr(sizeof size, size);
}

// Of weights, only the headers.
Files files_of(std::initializer_list<Path> folders) {
  Files all;
  for (const Path& folder : folders) all.merge(files_in(source_path("tests/interop") / folder));
  for (auto& [name, contents] : all) {
    if (name.ends_with(".safetensors")) contents = header_of(contents);
  }
  return all;
}

// A header that is JSON gets its length and some zeros. Anything else is the whole file.
void write_folder(const Path& folder, Files files) {
  for (auto& [name, contents] : files) {
    if (!name.ends_with(".safetensors") || !contents.starts_with('{')) continue;
    contents.insert(0, bytes_of<uint64_t>({contents.size()})).append(kTensorBytes, '\0');
  }
  write(folder, files);
}

void export_and_open(const ExportOptions& options) {
  export_model(options);
  use(*ModelFile(options.out).description());
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/families", "lib/infer/model_search.cpp", "lib/interop/hf_config.cpp", "lib/interop/peft_config.cpp",
          "lib/interop/safetensors.cpp"};
}

std::vector<Parts> seeds() {
  std::vector<Files> all;
  for (const char* file : {"interop/fairseq/converted", "checkpoint/format_2/yarn", "checkpoint/format_3/languages",
                           "checkpoint/format_5/experts"})
    all.push_back({{kWeightsFile, header_of(source_file(fmt::format("tests/{}.safetensors", file)))}});
  for (const std::string& name : list_folder(source_path("tests/interop/decoders"))) {
    if (!name.ends_with(".json")) all.push_back(files_of({"decoders/" + name}));
  }
  for (const char* folder :
       {"hf/llama", "pairs/bart", "pairs/m2m_100", "pairs/marian", "pairs/marian_apart", "pairs/nllb"})
    all.push_back(files_of({folder}));
  std::string added = R"({"id":1,"content":"<s>","special":true})";
  for (int id = 2; id < 40; ++id) added += fmt::format(R"(,{{"id":{0},"content":"<{0}>"}})", id);
  all.push_back(files_of({"decoders/qwen3"}));  // whose table has fewer rows
  all.back()[kTokenizerJsonRole] = R"({"model":{"vocab":{"a":0},"merges":[]},"added_tokens":[)" + added + "]}";
  all.push_back(files_of({"hf/gpt2"}));
  all.back()[kTokenizerJsonRole] = kTokenizer;
  all.back().erase("tokenizer_config.json");

  for (const auto& [adapter, base] : {std::pair{"llama", "decoders/llama-attention_bias"},
                                      {"qwen3", "decoders/qwen3"},
                                      {"gpt2", "adapters/gpt2-base"},
                                      {"phi3", "decoders/phi3-short"},
                                      {"gpt_neox", "decoders/gpt_neox"},
                                      {"bart", "pairs/bart"}})
    all.push_back(files_of({Path("adapters") / adapter, base}));
  all.push_back(files_of({"adapters/qwen3", "decoders/qwen3"}));
  all.back()[kTokenizerJsonRole] = kTokenizer;
  all.back()[kAdapterConfig] = R"({"peft_type": "LORA", "r": 3, "target_modules": ["mlp.up_proj", "q_proj", "v_proj"],
"layers_to_transform": [0, 1], "layers_pattern": ["layers"], "exclude_modules": ".*[ok]_proj"})";

  std::vector<Parts> inputs;
  inputs.reserve(all.size());
  for (const Files& files : all) inputs.push_back(with_files({}, files));
  return inputs;
}

void consume(const Parts& parts) {
  Files files = files_in(parts);
  Files adapter;
  for (const char* name : {kAdapterConfig, kAdapterWeights}) adapter.insert(files.extract(name));
  write_folder("model", files);
  if (adapter.empty()) return export_and_open({.models = {"model"}, .out = "out"});

  // The adapter's folder has a tokenizer too, which replaces the base's.
  for (const char* name : {kTokenizerJsonRole, kHfGenerationConfig}) adapter.insert(files.extract(name));
  write_folder("adapter", adapter);
  export_and_open({.models = {"adapter"}, .base_model = "model", .out = "merged"});
  export_and_open({.models = {"adapter"}, .base_model = "model", .out = "out", .format = ExportFormat::peft});
}

}  // namespace weft::fuzz
