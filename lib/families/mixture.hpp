#pragma once

#include "families/llama_like.hpp"

// What the families whose blocks have experts share, beyond what they have of Llama.
namespace weft {

// The MLP's width in `sizes` is an expert's.
ModelSpec mixture_arch(const std::string& name, const LlamaSizes& sizes, BlockSpec block, double balance_loss);

// Gives every block the experts. `usual` has what transformers takes for absent keys. The balancing loss counts only
// with output_router_logits, and is then that of transformers.
void read_experts(StackSpec& stack, const ConfigKeys& keys, const ExpertsSpec& usual, double usual_balance_loss);

// With the keys of write_llama_like(). `count_key` is the spelling that transformers 4 has for this family.
nlohmann::json write_mixture(const ModelSpec& spec, const char* count_key);

// The names that Qwen and OLMoE have on the hub.
std::vector<HfFormat::Module> usual_expert_modules();

}  // namespace weft
