#pragma once

#include <optional>
#include <string>

#include "checkpoint/header.hpp"
#include "interop/safetensors.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {

// What a MODEL says of itself, beside its weights.
struct ModelDescription {
  ModelSpec model;
  Tokenizers tokenizers;
  std::string source_lang;
  std::string target_lang;
  OptionValues options;  // the flags that cut samples and isolate documents, where they are known
  int64_t updates = 0;
};

inline ModelSpec without_tuning(ModelSpec spec) {
  spec.tuning = {};
  return spec;
}

// decoder.layers.3.fc1 for decoder.layers.3.fc1.weight.
inline std::string module_of(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

ModelDescription describe(const CheckpointHeader& header, const Tokenizers& tokenizers);

// Those of a model, with what --bpe says put on top of them.
Tokenizers attach_tokenizers(const Tokenizers& stored, const ModelSpec& model, const TokenizerOptions& options);

// As the metadata of a .safetensors file, which docs/formats.md describes.
Safetensors::Metadata to_metadata(const ModelDescription& description);

// Nothing if Weft's keys are absent. Throws InputError, which names `file`.
std::optional<ModelDescription> from_metadata(const Safetensors::Metadata& metadata, const Path& file);

}  // namespace weft
