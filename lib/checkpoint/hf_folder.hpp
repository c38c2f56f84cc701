#pragma once

#include <array>

#include "checkpoint/description.hpp"

// A model's folder as transformers saves it.
namespace weft {

inline constexpr const char* kHfConfig = "config.json";
inline constexpr const char* kHfGenerationConfig = "generation_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";

// Files that Weft has no use for, such as a chat template. They travel with the tokenizer, so an export has them too.
inline constexpr std::array kHfCompanions{kHfGenerationConfig, "tokenizer_config.json", "special_tokens_map.json",
                                          "chat_template.jinja"};

// Both throw InputError. A tokenizer that Weft cannot run is left out, with a warning.
ModelDescription describe_hf_folder(const Path& folder);
Path hf_weights_in(const Path& folder);  // model.safetensors, or the index of its parts

// The ids that come before a prompt, unless it is empty. fairseq begins with the end-of-text token. transformers adds
// only what the tokenizer of a pretrained model asks for.
std::vector<int32_t> prompt_start(const ModelConfig& model, const TokenizerSpec& tokenizer);

// The ids besides the vocabulary's own at which a pretrained model's text ends.
std::vector<int32_t> other_end_ids(const ModelConfig& model, const TokenizerSpec& tokenizer);

}  // namespace weft
