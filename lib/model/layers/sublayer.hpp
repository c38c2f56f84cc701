#pragma once

#include <functional>
#include <memory>

#include "model/layers/branch.hpp"
#include "model/layers/norm.hpp"

namespace weft {

// A branch, with its norms and its residual connection. Like the branch, it runs in two halves.
//
//   pre-norm    y = residual + dropout(output_norm(branch(norm(x)))), where either norm may be absent
//   post-norm   y = norm(x + dropout(branch(x)))
//
// The residual is x. Only in the second of two parallel sublayers, which both read one x, is it the first one's y.
class Sublayer {
 public:
  enum class Parallel { no, first, second };
  struct Wiring {
    bool pre_norm;
    std::string norm;  // the names of those that it has
    std::string output_norm;
    Parallel parallel;
  };

  // A norm goes into the unit of the half that it is next to.
  Sublayer(Builder& builder, const Wiring& wiring, uint32_t dropout_site,
           const std::function<std::unique_ptr<Branch>()>& make_branch)
      : pre_norm_(wiring.pre_norm),
        parallel_(wiring.parallel),
        dropout_(builder.stack.dropout),
        site_(dropout_site),
        input_unit_(builder.declared.parameters.current_unit()) {
    const int64_t width = builder.stack.width;
    const bool norms_input = pre_norm_ && !wiring.norm.empty();
    if (norms_input) norm_ = Norm(builder, wiring.norm);
    branch_ = make_branch();
    const bool is_unread = builder.use.mode == Mode::train && !branch_->needs_input();
    const bool is_kept = !pre_norm_ || (norms_input && !builder.redoes_cheap_ops() && !is_unread);
    beside_norm_ = is_kept && branch_->kept_input().empty() ? builder.take(width) : branch_->kept_input();
    if (!pre_norm_) norm_ = Norm(builder, wiring.norm);
    if (!wiring.output_norm.empty()) {
      output_norm_ = Norm(builder, wiring.output_norm);
      branch_output_ = builder.take(width);
      row_numbers_ = builder.declared.positions.take_row_numbers(builder.arena, builder.tokens);
    }
    output_unit_ = builder.declared.parameters.current_unit();
    raise_to(builder.declared.narrow, width);
    if (parallel_ != Parallel::no) raise_to(builder.declared.held, width);
  }

  bool ends_with_norm() const { return !pre_norm_ || output_norm_.present(); }
  int input_unit() const { return input_unit_; }
  int output_unit() const { return output_unit_; }

  // For the lowest sublayer that is trained: its backward pass need not give the gradient of x.
  void stop_gradient() { stops_gradient_ = true; }

  // After the first, which needs post-norm, the second gives y again during any unit's backward pass.
  void prepare_to_redo_output(Builder& builder) { norm_.keep_weights(builder); }
  void redo_output(const Pass& pass, Tensor y) const { norm_.redo(pass, y, pass.rows(beside_norm_)); }

  void forward_input(const Pass& pass, ConstTensor x, const Context& context) const {
    if (!pre_norm_ || !norm_.present()) return branch_->forward_input(pass, x, context);
    const Tensor normed = beside_norm_.empty() ? pass.rows(context.scratch.narrow, x.cols) : pass.rows(beside_norm_);
    norm_.forward(pass, normed, x);
    branch_->forward_input(pass, normed, context);
  }

  // With post-norm, y may be the residual.
  void forward_output(const Pass& pass, Tensor y, ConstTensor residual, const Context& context) const {
    if (output_norm_.present()) {
      branch_->forward_output(pass, pass.rows(branch_output_), {}, context);
      output_norm_.forward(pass, y, pass.rows(branch_output_));
      if (dropout(pass).active()) pass.ops.dropout(y, y, dropout(pass));
      return add_residual(pass, y, residual);
    }
    const Tensor sum = pre_norm_ ? y : pass.rows(beside_norm_);
    branch_->forward_output(pass, sum, {.dropout = dropout(pass), .residual = residual}, context);
    if (!pre_norm_) norm_.forward(pass, y, sum);
  }

  // Together, these two turn `gradient` from that of y into that of x. With post-norm the gradient of the sum waits in
  // the scratch, so that no matmul adds in place, and x may lie in `gradient`. Parallel sublayers both need the
  // gradient of y, so the second leaves its result in the scratch, and the first adds to that.
  void backward_output(const Pass& pass, Tensor gradient, const Context& context) const {
    Tensor d_sum = gradient;
    Tensor spare = pass.rows(context.scratch.narrow, gradient.cols);
    if (!pre_norm_) {
      std::swap(d_sum, spare);
      norm_.backward(pass, d_sum, gradient, pass.rows(beside_norm_), {}, bias_for_norm(pass));
    }
    const Dropout mask = dropout(pass);
    const Slot bias = branch_->output_bias();
    if (output_norm_.present()) {
      if (mask.active()) pass.ops.dropout(spare, gradient, mask);
      output_norm_.backward(pass, spare, mask.active() ? spare : gradient, pass.rows(branch_output_), {}, bias);
      return branch_->backward_output(pass, spare, context);
    }
    if (bias.present() && !bias_for_norm(pass).present()) {
      pass.ops.dropout_backward(mask.active() ? spare : Tensor{}, {pass.gradient_of(bias), pass.accumulation()}, d_sum,
                                mask);
    } else if (mask.active()) {
      pass.ops.dropout(spare, d_sum, mask);
    }
    branch_->backward_output(pass, mask.active() ? spare : d_sum, context);
  }

  void backward_input(const Pass& pass, Tensor gradient, ConstTensor x, const Context& context) const {
    const Tensor narrow = pass.rows(context.scratch.narrow, gradient.cols);
    const bool norm_has_work = pre_norm_ && norm_.present() && (norm_.is_trained() || bias_for_norm(pass).present());
    const auto if_needed = [&](Tensor dx) { return stops_gradient_ && !norm_has_work ? Tensor{} : dx; };
    if (!pre_norm_) return branch_->backward_input(pass, if_needed(gradient), x, {.residual = narrow}, context);
    const Tensor held = pass.rows(context.scratch.held, gradient.cols);
    const Tensor residual = parallel_ == Parallel::first ? held : gradient;
    const Tensor result = parallel_ == Parallel::second ? held : gradient;
    if (!norm_.present()) return branch_->backward_input(pass, if_needed(result), x, {.residual = residual}, context);
    if (beside_norm_.empty() && branch_->needs_input()) norm_.redo(pass, narrow, x);
    const Tensor d_normed = if_needed(narrow);
    branch_->backward_input(pass, d_normed, beside_norm_.empty() ? narrow : pass.rows(beside_norm_), {}, context);
    if (!d_normed.empty()) norm_.backward(pass, result, d_normed, x, residual, bias_for_norm(pass));
  }

 private:
  Dropout dropout(const Pass& pass) const { return pass.batch.dropout(dropout_, site_); }

  // y += residual, where a norm keeps the branch's last matmul from adding it. `embed` sums a row of each of two
  // tables, so with the ids 0, 1, 2, ... it adds two tensors in one pass.
  void add_residual(const Pass& pass, Tensor y, ConstTensor residual) const {
    const ConstTensor ids = row_numbers_.col_range(0, y.rows);
    pass.ops.embed(y, {y, ids}, {residual, ids}, {});
  }

  // The norm's backward pass has the gradient of the branch's output at hand, unless something comes between. So it
  // sums that of the output's bias, if they are in one unit.
  Slot bias_for_norm(const Pass& pass) const {
    const bool same_unit = !pre_norm_ || input_unit_ == output_unit_;
    const bool at_hand = !dropout(pass).active() && !output_norm_.present() && parallel_ != Parallel::first;
    return same_unit && at_hand ? branch_->output_bias() : Slot{};
  }

  bool pre_norm_;
  bool stops_gradient_ = false;
  Parallel parallel_;
  float dropout_;
  uint32_t site_;
  int input_unit_;
  int output_unit_ = 0;
  Tensor beside_norm_;    // the norm's input if it comes last, or else its output, unless that is not kept
  Tensor branch_output_;  // the input of output_norm_
  ConstTensor row_numbers_;
  Norm norm_;
  Norm output_norm_;
  std::unique_ptr<Branch> branch_;
};

}  // namespace weft
