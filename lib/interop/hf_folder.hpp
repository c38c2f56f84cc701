#pragma once

#include <string>

#include "interop/description.hpp"
#include "model/spec.hpp"
#include "tokenize/model_tokenizer.hpp"

// A model's folder as transformers saves it.
namespace weft {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndex = "model.safetensors.index.json";

// An adapter's folder may have a tokenizer, a chat template and a generation config, which replace its base's. An
// encoder-decoder keeps its tokenizers.
void take_adapters_tokenizer(ModelDescription& description, const Path& folder);

// Both throw InputError. A tokenizer that Weft cannot run gets no kind, with a warning.
ModelDescription describe_hf_folder(const Path& folder);
Path hf_weights_in(const Path& folder);  // model.safetensors, or the index of its parts

// Makes the rows of these tokens start from the mean of the others, as do those of tokens beyond the tables. No file
// tells an added token on a spare row from one that has been trained there. Throws InputError.
void mark_new_tokens(ModelDescription& description, const std::vector<std::string>& tokens);
std::vector<int32_t> new_token_ids(const ModelDescription& description);

// The ids that come before a prompt: the start token, if the model has one. Otherwise fairseq begins with the
// end-of-text token, and transformers with nothing.
std::vector<int32_t> prompt_start(const ModelSpec& model, const TokenizerSpec& tokenizer);

// Throws InputError, which names the file and the key, for whatever Weft would compute otherwise than transformers.
ModelSpec read_hf_config(const std::string& text, const std::string& file);

// `original`, the config that the model came with, may be empty. Its other keys are kept. Throws InputError if no
// config describes the model.
std::string write_hf_config(const ModelSpec& spec, DType dtype, const std::string& original);

}  // namespace weft
