#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "comm/mesh.hpp"
#include "infer/beam.hpp"
#include "shard/sharded_model.hpp"
#include "tokenize/tokenizer.hpp"

namespace weft {

struct Prompt {
  std::vector<int32_t> ids;        // none stands for the end-of-text token
  int64_t number = 0;              // with the seed, decides the random choices
  std::vector<int32_t> ends;       // ids at which the text ends, besides the end-of-text token
  int64_t most_added = INT64_MAX;  // besides the search's own limit
  std::function<void(std::span<const int32_t> added)> show{};  // called after each new token
};

// Decoded together with the prompt, which decides the space between them.
std::string text_after(const std::vector<int32_t>& prompt, std::span<const int32_t> added, const Tokenizer& tokenizer);

// Continues prompts with a key/value cache. When the model's positions run out, it carries on from the last half of
// them.
class Generator {
 public:
  static ModelUse model_use(const ModelSpec& spec);

  Generator(ShardedModel& model, const Mesh& mesh, Device& device, Arena& arena, const BeamOptions& options);

  // Collective over the shard group, whose ranks each pass a prompt of their own or none. Returns the new tokens, up
  // to but not including the end-of-text token.
  std::vector<int32_t> continue_prompt(const std::optional<Prompt>& prompt);

 private:
  int32_t choose(ConstTensor logits, const Prompt& prompt, int64_t step);

  ShardedModel& model_;
  const Mesh& mesh_;
  Device& device_;
  BeamOptions options_;
  Tensor logits_;
  Tensor host_logits_;
};

}  // namespace weft
