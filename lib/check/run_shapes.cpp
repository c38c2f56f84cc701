#include "check/run_shapes.hpp"

#include <array>
#include <cmath>

#include "model/layers/head_exchange.hpp"

namespace weft {
namespace {

template <class Shape>
void add_once(std::vector<Shape>& shapes, const Shape& shape) {
  if (std::ranges::count(shapes, shape) == 0) shapes.push_back(shape);
}

void add_self_attention(OpShapes& ops, const StackSpec& stack, const AttentionSpec& spec, bool is_encoder) {
  const int64_t window = spec.window < ops.length ? spec.window : 0;
  const char* name = is_encoder ? "encoder attention" : (window > 0 ? "windowed attention" : "attention");
  const HeadShare share(spec, ops.context_parts);
  add_once(ops.attentions,
           {.name = name,
            .heads = share.heads,
            .kv_heads = share.kv_heads,
            .head_dim = spec.head_dim,
            .causal = !is_encoder,
            .rotated = stack.embedding.positions == Positions::rotary ? spec.rotary_width() : 0,
            .drops = spec.dropout > 0,
            .window = window,
            .soft_cap = static_cast<float>(spec.soft_cap),
            .scale = spec.score_divisor > 0 ? static_cast<float>(1 / std::sqrt(spec.score_divisor)) : 0});
  for (const int64_t heads : {spec.heads, spec.kv_heads}) {
    if (spec.norm == QueryKeyNorm::each_head) add_once(ops.norms, {true, spec.head_dim, stack.norm.adds_one, heads});
    if (spec.norm == QueryKeyNorm::all_heads) add_once(ops.norms, {true, heads * spec.head_dim, stack.norm.adds_one});
  }
}

// `source` is the encoder that this stack attends to, if any.
void add_stack(OpShapes& ops, const StackSpec& stack, bool is_encoder, const StackSpec* source) {
  const int64_t width = stack.width;
  const std::string side = is_encoder ? "encoder " : "";
  const OpShapes::Fused added{.has_residual = true};
  const OpShapes::Fused in_place{.has_residual = true, .in_place = true};
  add_once(ops.norms, {stack.norm.kind == NormKind::rms, width, stack.norm.adds_one});
  ops.drops |= stack.dropout > 0 || stack.embedding.dropout > 0;
  if (stack.embedding.width != width) {
    ops.matmuls.push_back({side + "embedding projection", ops.tokens, stack.embedding.width, width, false, in_place});
  }
  for (const BlockSpec& block : stack.blocks) {
    const auto add_matmul = [&](const char* name, int64_t in, int64_t out, bool has_bias, OpShapes::Fused forward,
                                OpShapes::Fused backward) {
      add_once(ops.matmuls, {side + name, ops.tokens, in, out, has_bias, forward, backward});
    };
    // A norm at either end of a branch comes between its matmul and the residual stream.
    const bool norms_output = block.norms != BranchNorms::input;
    const OpShapes::Fused residual{.drops = !norms_output && stack.dropout > 0, .has_residual = !norms_output};
    const OpShapes::Fused to_stream =
        block.norms == BranchNorms::output ? in_place : (block.pre_norm ? OpShapes::Fused{} : added);
    const AttentionSpec& heads = block.attention;
    add_matmul("attention input", width, heads.query_width() + 2 * heads.key_width(), block.biases, {}, to_stream);
    add_matmul("attention output", heads.query_width(), width, block.has_attention_output_bias(), residual, {});
    add_self_attention(ops, stack, heads, is_encoder);
    if (source != nullptr) {
      add_matmul("cross-attention queries", width, heads.query_width(), block.biases, {}, to_stream);
      add_matmul("cross-attention source", source->width, 2 * heads.key_width(), block.biases, {}, added);
      const HeadShare share(heads, ops.context_parts);
      add_once(ops.attentions,
               {"cross-attention", share.heads, share.kv_heads, heads.head_dim, false, true, 0, heads.dropout > 0});
    }
    const MlpSpec& mlp = block.mlp;
    const OpShapes::Fused activation{mlp.gated ? Activation::none : mlp.activation, mlp.dropout > 0};
    if (const ExpertsSpec& experts = block.experts; experts.present()) {
      const int64_t rows = ceil_div(ops.tokens * experts.active, experts.count);
      add_matmul("router", width, experts.count, false, {}, {});
      add_once(ops.matmuls, {"expert's input", rows, width, 2 * mlp.width});
      add_once(ops.matmuls, {"expert's output", rows, mlp.width, width});
      add_once(ops.experts, {experts.count, experts.active, mlp.width, experts.renormalises, mlp.gate});
    } else {
      add_matmul("MLP input", width, (mlp.gated ? 2 : 1) * mlp.width, block.has_mlp_biases(),
                 mlp.gated ? OpShapes::Fused{} : activation, to_stream);
      add_matmul("MLP output", mlp.width, width, block.has_mlp_biases(), residual, activation);
    }
    if (mlp.gated) ops.glu_width = std::max(ops.glu_width, mlp.width);
    if (mlp.gated) ops.gate = mlp.gate;
    ops.drops |= mlp.gated && mlp.dropout > 0;
  }
}

}  // namespace

OpShapes op_shapes(const ShardedModel& model, const TrainOptions& options, const Layout& layout) {
  const ModelSpec& spec = model.model.spec();
  const Workload& workload = model.model.workload();
  OpShapes ops{.dtype = workload.dtype,
               .tokens = workload.tokens,
               .length = std::min(workload.length, workload.attention_rows()),
               .equal_lengths = !spec.encoder && options.data.batches.break_mode == BreakMode::none,
               .width = spec.decoder.width,
               .vocab_size = workload.vocab_size,
               .logits_rows = workload.logits_rows,
               .logits_soft_cap = static_cast<float>(spec.head.soft_cap),
               .activates_again = options.solver.recompute == Recompute::cheap,
               .searches = options.bleu.eval_bleu,
               .has_adam = !options.backend.cpu_offload,
               .state = options.solver.state_precision,
               .fixed_point = options.solver.reproducible,
               .has_muon = options.solver.optimizer.is_muon(),
               .context_parts = workload.context_parts};
  if (spec.encoder) add_stack(ops, *spec.encoder, true, nullptr);
  add_stack(ops, spec.decoder, false, spec.encoder ? &*spec.encoder : nullptr);
  if (spec.head.width != ops.width) ops.matmuls.push_back({"head projection", ops.tokens, ops.width, spec.head.width});
  if (spec.tuning.has_adapter()) {
    ops.matmuls.push_back({"adapter's A", ops.tokens, ops.width, spec.tuning.rank});
    ops.matmuls.push_back({"adapter's B", ops.tokens, spec.tuning.rank, ops.width});
  }
  ops.matmuls.push_back({"vocabulary", ops.logits_rows, spec.head.width, ops.vocab_size});

  int64_t largest = 0;
  for (const Unit& unit : model.model.table().units()) largest = std::max(largest, unit.size);
  ops.slice_size = round_up(ceil_div(largest, int64_t{std::ranges::max(layout.group_sizes())}), kUnitAlignment);
  return ops;
}

std::string CollectiveKind::name() const {
  constexpr std::array calls{"all-gather", "reduce-scatter", "all-to-all", "all-reduce"};
  const char* coding =
      format == WireFormat::fp32 ? "" : (format == WireFormat::bf16 ? " sent as bf16" : " sent as int8");
  return fmt::format("{} of {}{}", calls.at(static_cast<size_t>(call)), name_of(dtype), coding);
}

std::vector<CollectiveKind> collective_kinds(const TrainOptions& options, const Layout& layout) {
  using enum CollectiveKind::Call;
  const SolverOptions& solver = options.solver;
  std::vector<CollectiveKind> kinds;
  if (layout.ranks() > layout.groups()) {
    kinds.push_back({all_gather, options.backend.dtype});
    kinds.push_back(solver.reproducible ? CollectiveKind{all_to_all, DType::f32}
                                        : CollectiveKind{reduce_scatter, solver.reduce_precision});
    if (solver.expert_parallel > 1 && std::ranges::max(layout.group_sizes()) > solver.expert_parallel)
      kinds.push_back({all_to_all, options.backend.dtype});
  }
  if (layout.groups() > 1) {
    kinds.push_back({all_reduce, solver.reproducible ? DType::i64 : DType::f32, solver.link.wire_format});
  }
  return kinds;
}

}  // namespace weft
