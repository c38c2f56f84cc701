#pragma once

#include <string>

#include "model/config.hpp"

// The config.json of transformers, for GPT-2 and the Llama family.
namespace weft {

// Throws InputError, which names the file and the key, for whatever Weft would compute otherwise than transformers.
ModelConfig read_hf_config(const std::string& text, const std::string& file);

// `original`, the config that the model came with, may be empty. Its other keys are kept. Throws InputError if no
// config describes the model.
std::string write_hf_config(const ModelConfig& config, DType dtype, const std::string& original);

}  // namespace weft
