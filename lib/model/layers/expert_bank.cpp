#include "model/layers/expert_bank.hpp"

namespace weft {

ExpertBank::ExpertBank(Builder& builder, const BlockSpec& block, const std::string& name) : gate_(block.mlp.gate) {
  const int64_t width = builder.stack.width;
  const int64_t inner = block.mlp.width;
  Declarations& declared = builder.declared;
  ModelParameters& table = declared.parameters;
  const auto matrix = [&](int64_t expert, const char* module, Role role) {
    const auto [outputs, inputs] = role == Role::expert_input ? std::pair(inner, width) : std::pair(width, inner);
    return Parameter{fmt::format("{}.{}.{}.weight", name, expert, module), {outputs, inputs}, role, inputs};
  };
  const Parameter first = matrix(0, "gate_proj", Role::expert_input);
  const bool frozen = table.is_frozen(first);
  const auto add = [&](const std::vector<Parameter>& parts) {
    for (const Parameter& part : parts) {
      if (table.is_frozen(part) == frozen) continue;
      throw InputError("--freeze takes {} but not {}. Freeze all of a block's experts, or none of them.",
                       frozen ? first.name : part.name, frozen ? part.name : first.name);
    }
    const Slot slot = table.add(parts);
    table.mark_as_overwritten(slot);
    return slot;
  };
  table.add_unit(name);
  for (int64_t expert = 0; expert < block.experts.count; ++expert) {
    const Slot input =
        add({matrix(expert, "gate_proj", Role::expert_input), matrix(expert, "fc1", Role::expert_input)});
    const Slot output = add({matrix(expert, "fc2", Role::expert_output)});
    if (expert == 0) std::tie(input_, output_) = std::pair(input, output);
  }
  table.mark_as_experts(input_, block.experts.count, builder.use.expert_parts);
  stride_ = round_up(output_.offset + width * inner, kUnitAlignment);

  const int64_t active = block.experts.active * 3 * width * inner;
  declared.forward.with_weights += active;
  declared.backward.with_weights += (frozen ? 1 : 2) * active;
  raise_to(declared.workload.ffn_width, 2 * inner);
}

ExpertBank::Work ExpertBank::work(const Pass& pass, GroupOffsets offsets) const {
  return {pass.ops, offsets, is_trained() ? pass.weights.trained : pass.weights.frozen, pass.gradients};
}

void ExpertBank::forward_input(const Work& work, Tensor projected, ConstTensor x) const {
  work.ops.grouped_linear(projected, x, {input_.in(work.weights), stride_}, work.offsets);
}

void ExpertBank::forward_output(const Work& work, Tensor y, Tensor inner, ConstTensor projected) const {
  if (!projected.empty()) work.ops.glu(inner, projected, gate_);
  work.ops.grouped_linear(y, inner, {output_.in(work.weights), stride_}, work.offsets);
}

void ExpertBank::backward_output(const Work& work, Tensor projected, Tensor d_row_weights, Tensor inner, ConstTensor dy,
                                 ConstTensor row_weights) const {
  work.ops.grouped_input_gradient(inner, dy, {output_.in(work.weights), stride_}, work.offsets);
  if (!projected.empty()) work.ops.weighted_glu_backward(projected, inner, d_row_weights, row_weights, gate_);
  add_gradient(work, output_, dy, inner);
}

void ExpertBank::backward_input(const Work& work, Tensor dx, ConstTensor d_projected, ConstTensor x) const {
  add_gradient(work, input_, d_projected, x);
  work.ops.grouped_input_gradient(dx, d_projected, {input_.in(work.weights), stride_}, work.offsets);
}

void ExpertBank::add_gradient(const Work& work, Slot matrix, ConstTensor dy, ConstTensor x) const {
  if (!is_trained()) return;
  work.ops.grouped_weight_gradient({matrix.in(work.gradients.values), stride_}, dy, x, work.offsets,
                                   work.gradients.fresh);
}

}  // namespace weft
