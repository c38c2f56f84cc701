#include "families/mixture.hpp"

#include <algorithm>

#include "core/limits.hpp"

namespace weft {

ModelSpec mixture_arch(const std::string& name, const LlamaSizes& sizes, BlockSpec block, double balance_loss) {
  block.biases = false;
  ModelSpec spec = llama_like_arch(name, sizes, std::move(block));
  spec.decoder.balance_loss = balance_loss;
  return spec;
}

void read_experts(StackSpec& stack, const ConfigKeys& keys, const ExpertsSpec& usual, double usual_balance_loss) {
  const char* key = keys.has("num_experts") ? "num_experts" : "num_local_experts";  // transformers 5 takes either
  ExpertsSpec experts{.count = keys.integer(key, usual.count, 1, limits::kExperts)};
  if (keys.integer("num_local_experts", experts.count, 1, limits::kExperts) != experts.count)
    keys.refuse("num_local_experts", "must equal num_experts");
  experts.active = keys.integer("num_experts_per_tok", usual.active, 1, experts.count);
  experts.renormalises = keys.flag("norm_topk_prob", usual.renormalises);
  for (BlockSpec& block : stack.blocks) block.experts = experts;

  const double weight = keys.real("router_aux_loss_coef", usual_balance_loss, 0, 1e3);
  const bool balances = keys.flag("output_router_logits", false);
  stack.balance_loss = balances ? weight : 0;
  stack.balance_over = balances ? BalanceOver::model : BalanceOver::block;
  keys.only("shared_expert_intermediate_size", 0);
  if (keys.real("router_jitter_noise", 0, 0, 1) > 0)
    keys.refuse("router_jitter_noise", "Weft routes without noise. Make it 0, which changes only training");
}

// output_router_logits stays as it came, since with it transformers adds the balancing loss to every score.
nlohmann::json write_mixture(const ModelSpec& spec, const char* count_key) {
  const StackSpec& stack = spec.decoder;
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(stack));
  const auto block = std::ranges::find_if(stack.blocks, &ExpertsSpec::present, &BlockSpec::experts);
  if (block == stack.blocks.end()) return config;
  config.update({{count_key, block->experts.count},
                 {"num_experts_per_tok", block->experts.active},
                 {"norm_topk_prob", block->experts.renormalises}});
  if (stack.balance_loss > 0) config["router_aux_loss_coef"] = stack.balance_loss;
  return config;
}

std::vector<HfFormat::Module> usual_expert_modules() {
  return {{"router", "mlp.gate"},
          {"experts.*.gate_proj", "mlp.experts.*.gate_proj"},
          {"experts.*.fc1", "mlp.experts.*.up_proj"},
          {"experts.*.fc2", "mlp.experts.*.down_proj"}};
}

}  // namespace weft
