#pragma once

#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "support/files.hpp"

namespace weft::test {

inline Path template_file(const std::string& name) {
  return source_dir() / "tests/chat/templates" / (name + ".jinja");
}

inline void patch_json(const Path& file, const nlohmann::json& changes) {
  nlohmann::json json = nlohmann::json::parse(read_file(file));
  json.merge_patch(changes);
  write_file(file, json.dump());
}

inline constexpr int32_t kEndOfTurn = 272;

// The recorded Llama as a base model, with no template. Its tokenizer gains control tokens, and merges two line breaks.
inline void make_base_model(const Path& folder) {
  std::filesystem::copy(source_dir() / "tests/interop/hf/llama", folder);
  nlohmann::json tokenizer = nlohmann::json::parse(read_file(folder / "tokenizer.json"));
  int id = 270;
  tokenizer["model"]["vocab"]["ĊĊ"] = id++;
  tokenizer["model"]["merges"].push_back({"Ċ", "Ċ"});
  for (const std::string text : {"<|bos|>", "<|end|>", "<|head|>", "<|body|>", "<|pause|>", "<think>", "</think>"}) {
    const bool special = text.starts_with("<|") && text != "<|head|>";  // as DeepSeek's markers of turns are not
    tokenizer["added_tokens"].push_back({{"id", id++}, {"content", text}, {"special", special}});
  }
  write_file(folder / "tokenizer.json", tokenizer.dump());
  patch_json(folder / "tokenizer_config.json", {{"bos_token", {{"content", "<|bos|>"}}}});
}

}  // namespace weft::test
