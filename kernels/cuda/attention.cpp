#include "core/log.hpp"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/gpu_sizes.hpp"
#include "kernels/samples.hpp"

// cuDNN's attention where the router takes the call, and Weft's own elsewhere. Both keep the same statistics, so
// either backward pass can follow either forward pass.
namespace weft::cuda {
namespace {

ByPort<ConstTensor> forward_ports(ConstTensor y, ConstTensor stats, const AttentionInputs& inputs) {
  return {{inputs.q, inputs.k, inputs.v, y, stats}};
}

ByPort<ConstTensor> backward_ports(const AttentionGradients& gradients, ConstTensor dy, ConstTensor y,
                                   ConstTensor stats, const AttentionInputs& inputs) {
  return {{inputs.q, inputs.k, inputs.v, y, stats, dy, gradients.q, gradients.k, gradients.v}};
}

void warn_of(const std::string& objection) {
  if (!objection.empty()) log::warn("using Weft's own attention, which is slower than cuDNN's: {}", objection);
}

struct Results {
  Results(Samples& samples, const AttentionInputs& inputs)
      : y(samples.like(inputs.q)),
        stats(samples.zeros(DType::f32, inputs.q.rows, inputs.heads)),
        gradients{samples.like(inputs.q), samples.like(inputs.k), samples.like(inputs.v)} {}

  std::array<std::pair<const char*, Tensor>, 5> named() const {
    return {{{"output", y},
             {"statistics", stats},
             {"query gradient", gradients.q},
             {"key gradient", gradients.k},
             {"value gradient", gradients.v}}};
  }

  Tensor y;
  Tensor stats;
  AttentionGradients gradients;
};

}  // namespace

void CudaDevice::attention(Tensor y, Tensor stats, const AttentionInputs& inputs) {
  if (router_.try_run(forward_ports(y, stats, inputs), inputs, scratch_.get())) return;
  warn_of(router_.take_refusal());
  own_attention(y, stats, inputs);
}

void CudaDevice::attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                                    const AttentionInputs& inputs) {
  if (router_.try_run(backward_ports(gradients, dy, y, stats, inputs), inputs, scratch_.get())) return;
  warn_of(router_.take_refusal());
  own_attention_backward(gradients, dy, y, stats, inputs);
}

// Runs both on a small case. Empty if cuDNN takes it and agrees.
std::string CudaDevice::objection_to_cudnn(const Workload& workload) {
  const Workload trial = trial_workload(workload);
  Samples samples(*this);
  const AttentionInputs inputs = samples.self_attention(trial);
  const Tensor dy = samples.random(trial.dtype, trial.tokens, trial.width);
  const Results own(samples, inputs);
  const Results theirs(samples, inputs);
  const Tensor workspace = samples.zeros(DType::f32, 1, ceil_div(router_.workspace_bytes(trial), 4));

  try {
    router_.enable(trial, stream());
    if (!router_.try_run(forward_ports(theirs.y, theirs.stats, inputs), inputs, workspace.data) ||
        !router_.try_run(backward_ports(theirs.gradients, dy, theirs.y, theirs.stats, inputs), inputs,
                         workspace.data)) {
      return "on a trial, " + router_.take_refusal();
    }
  } catch (const Error& error) {
    cudaGetLastError();  // which the library may have left for the next launch to find
    return error.what();
  }
  own_attention(own.y, own.stats, inputs);
  own_attention_backward(own.gradients, dy, own.y, own.stats, inputs);

  for (size_t i = 0; i < own.named().size(); ++i) {
    const auto [name, expected] = own.named()[i];
    const double error = disagreement(samples.read(theirs.named()[i].second), samples.read(expected));
    if (error <= rounding_allowance(trial.dtype)) continue;
    return fmt::format("on a trial, the {} of {} differed by {:.2g} of its range", name, router_.library_name(), error);
  }
  return "";
}

void CudaDevice::choose_attention(const Workload& workload) {
  synchronize();  // no graph is in use from here on
  const bool suits = router_.suits(workload);
  std::string objection = suits ? objection_to_cudnn(workload) : "cuDNN does not serve this model on this GPU";
  if (veto_) objection = veto_(objection);
  router_.disable();
  if (objection.empty()) {
    router_.enable(workload, stream());
    log::info("causal attention on sequences of {} tokens is by {}", workload.length, router_.library_name());
  } else if (suits) {
    warn_of(objection);
  }
}

}  // namespace weft::cuda
