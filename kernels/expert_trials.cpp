#include "kernels/expert_trials.hpp"

#include <array>

namespace weft {

ExpertTrial::ExpertTrial(Samples& samples, DType dtype, int64_t tokens, const OpShapes::Experts& shape)
    : samples_(samples),
      device_(samples.device()),
      dtype_(dtype),
      shape_(shape),
      rows_(tokens * shape.active),
      logits_(random(tokens, shape.count, 3)),
      usage_(samples.zeros(DType::i64, 2, shape.count)),
      routing_{samples.zeros(DType::i32, tokens, shape.active),
               samples.zeros(DType::f32, tokens, shape.active),
               samples.zeros(DType::i32, tokens, shape.active),
               samples.zeros(DType::f32, tokens, 2),
               samples.zeros(DType::i32, 1, rows_),
               samples.zeros(DType::f32, 1, rows_),
               shape.renormalises} {
  device_.route(routing_, usage_, logits_);
}

ExpertTrial::Results ExpertTrial::route() {
  return read({routing_.experts, routing_.weights, routing_.places, routing_.sorted_tokens, routing_.sorted_weights,
               usage_.row_range(0, 1), usage_.row_range(1, 1)});
}

ExpertTrial::Results ExpertTrial::route_backward() {
  const Tensor d_weights = samples_.random(DType::f32, 1, rows_);
  device_.route_backward(logits_, routing_, d_weights, samples_.random(DType::f32, 1, shape_.count));
  return read({logits_});
}

// Of a large group, an empty one and a small one. The second gradient adds to the first.
ExpertTrial::Results ExpertTrial::grouped_matmuls() {
  const int64_t in = shape_.width, out = 2 * in;
  const std::array<int64_t, 4> offsets{0, rows_ - 3, rows_ - 3, rows_};
  const Tensor x = random(rows_, in), dy = random(rows_, out), y = samples_.like(dy), dx = samples_.like(x);
  const Tensor gradients = samples_.random(DType::f32, 3 * out, in);
  const GroupWeights matrices{random(3 * out, in, 0.25F).first_rows(out), out * in};
  device_.grouped_linear(y, x, matrices, offsets);
  device_.grouped_input_gradient(dx, dy, matrices, offsets);
  for (const bool overwrite : {true, false})
    device_.grouped_weight_gradient({gradients.first_rows(out), out * in}, dy, x, offsets, overwrite);
  return read({y, dx, gradients});
}

ExpertTrial::Results ExpertTrial::weighted_glu_backward() {
  const Tensor x = random(logits_.rows, 2 * shape_.width, 6), dy = random(x.rows, shape_.width);
  const Tensor d_weights = samples_.zeros(DType::f32, 1, x.rows);
  device_.weighted_glu_backward(x, dy, d_weights, routing_.sorted_weights.col_range(0, x.rows), shape_.gate);
  return read({x, dy, d_weights});
}

ExpertTrial::Results ExpertTrial::combine() {
  const Tensor rows = random(rows_, shape_.width), sum = random(logits_.rows, shape_.width), y = samples_.like(sum);
  device_.combine(y, {rows, routing_.places, routing_.weights}, samples_.dropout(0.2F, y.rows), sum);
  device_.combine(sum, {rows, routing_.places}, {}, sum);
  return read({y, sum});
}

ExpertTrial::Results ExpertTrial::read(std::initializer_list<Tensor> tensors) {
  Results results;
  for (const Tensor& tensor : tensors) results.push_back(samples_.read(tensor));
  return results;
}

}  // namespace weft
