#pragma once

#include "checkpoint/description.hpp"
#include "data/model_tokenizer.hpp"

// A model's folder as transformers saves it.
namespace weft {

inline constexpr const char* kWeightsFile = "model.safetensors";

// Both throw InputError. A tokenizer that Weft cannot run gets no kind, with a warning.
ModelDescription describe_hf_folder(const Path& folder);
Path hf_weights_in(const Path& folder);  // model.safetensors, or the index of its parts

// The ids that come before a prompt: the start token, if the model has one. Otherwise fairseq begins with the
// end-of-text token, and transformers with nothing.
std::vector<int32_t> prompt_start(const ModelConfig& model, const TokenizerSpec& tokenizer);

}  // namespace weft
