#pragma once

#include <optional>

#include "app/command.hpp"
#include "checkpoint/weights_in.hpp"
#include "data/corpus.hpp"

namespace weft {

// The flags with which `eval` and `generate` name a model and place it.
struct ModelFlags {
  Path data;
  Path path;
  std::string task = "language_modeling";
  ModelOptions arch;
  BackendOptions backend;
  std::string shard_size = "node";

  void declare(Flags& flags);
};

// The model that --path names, on the devices of a job.
class LoadedModel {
 public:
  // Collective. A .safetensors file takes its vocabulary and tokenizer from the corpus, and its arch from the flags.
  LoadedModel(const ModelFlags& flags, const Job& job, const CorpusInfo* corpus, int64_t tokens_per_sample);

  // Collective. Allocates the model for this use, and reads its weights.
  ShardedModel& load(const ModelUse& use);

  const ModelConfig& config() const { return config_; }
  const TokenizerSpec& tokenizer() const { return tokenizer_; }
  const CheckpointHeader* header() const {
    return file_->checkpoint() != nullptr ? &file_->checkpoint()->header() : nullptr;
  }
  const Mesh& mesh() const { return mesh_; }
  Device& device() const { return *backend_.device; }
  Arena& arena() { return arena_; }

 private:
  Mesh mesh_;
  std::optional<ModelFile> file_;
  ModelConfig config_;
  TokenizerSpec tokenizer_;
  Backend backend_;
  Arena arena_;
  std::optional<ShardedModel> model_;
};

}  // namespace weft
