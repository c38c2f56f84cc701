#include <cstdlib>

#include "core/log.hpp"
#include "kernels/cuda/check.hpp"
#include "kernels/cuda/cuda_device.hpp"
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

// Two whole sequences, or as many tokens in three.
AttentionInputs trial_inputs(Samples& samples, Workload trial, bool ragged) {
  trial.sequences = 2;
  AttentionInputs inputs = samples.self_attention(trial);
  if (ragged) inputs.queries = inputs.keys = samples.sequences({trial.length - 1, 1, trial.length});
  return inputs;
}

// The gradients lie side by side, as in a model.
struct Results {
  Results(Samples& samples, const AttentionInputs& inputs)
      : y(samples.like(inputs.q)), stats(samples.zeros(DType::f32, y.rows, inputs.heads)) {
    const int64_t keys = inputs.k.cols;
    const Tensor all = samples.zeros(y.dtype, y.rows, y.cols + 2 * keys);
    gradients = {all.col_range(0, y.cols), all.col_range(y.cols, keys), all.col_range(y.cols + keys, keys)};
  }

  std::vector<std::pair<const char*, Tensor>> named(bool backward) const {
    if (!backward) return {{"output", y}, {"statistics", stats}};
    return {{"query gradient", gradients.q}, {"key gradient", gradients.k}, {"value gradient", gradients.v}};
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
std::string CudaDevice::try_cudnn(const AttentionCuts& trial, AttentionPath path) {
  Samples samples(*this);
  const AttentionInputs inputs = trial_inputs(samples, trial.workload(), path.ragged);
  const Tensor dy = samples.random(inputs.q.dtype, inputs.q.rows, inputs.q.cols);  // after which no graph is in use
  const Results own(samples, inputs);
  const Results theirs(samples, inputs);
  own_attention(own.y, own.stats, inputs);
  if (path.backward) own_attention_backward(own.gradients, dy, own.y, own.stats, inputs);

  // The workspace starts as NaN, since in a run it holds what other ops have left.
  router_.enable(trial, {path});
  const Buffer workspace = allocate(router_.workspace_bytes(), Memory::device);
  check_cuda(cudaMemsetAsync(workspace.get(), 0xFF, router_.workspace_bytes(), stream()), "filling a workspace");
  const ByPort<ConstTensor> ports = path.backward ? backward_ports(theirs.gradients, dy, own.y, own.stats, inputs)
                                                  : forward_ports(theirs.y, theirs.stats, inputs);
  std::string failure;
  try {
    if (!router_.try_run(ports, inputs, workspace.get())) failure = "on a trial, " + router_.take_refusal();
  } catch (const Error& error) {
    cudaGetLastError();  // which the library may have left for the next launch to find
    failure = error.what();
  }
  try {
    synchronize();
  } catch (const Error& error) {  // the GPU is lost to this process, so there is nothing to fall back on
    throw Error("the trial of {}'s {} pass with {} lengths failed: {} To train without it, set WEFT_CUDNN=0.",
                router_.library().name(), path.backward ? "backward" : "forward", path.ragged ? "unequal" : "equal",
                error.what());
  }

  const auto expected = own.named(path.backward);
  const auto actual = theirs.named(path.backward);
  for (size_t i = 0; i < expected.size() && failure.empty(); ++i) {
    const double error = disagreement(samples.read(actual[i].second), samples.read(expected[i].second));
    if (error <= rounding_allowance(inputs.q.dtype)) continue;
    failure = fmt::format("on a trial with {} lengths, the {} of {} differed by {:.2g} of its range",
                          path.ragged ? "unequal" : "equal", expected[i].first, router_.library().name(), error);
  }
  return failure;
}

// What NVIDIA's sources rule out is only logged. What should have worked, here and on every other rank, is a warning.
void CudaDevice::choose_attention(const Workload& workload) {
  const GpuKind gpu = kind_of(*this);
  Objections objections = objections_to_cudnn(workload, gpu, kNewestCudnn);
  std::string not_opened;
  try {
    if (const char* setting = std::getenv("WEFT_CUDNN"); setting != nullptr && std::string_view(setting) != "1")
      throw Error("WEFT_CUDNN is '{}', and not 1", setting);
    if (objections.at({}).empty()) objections = objections_to_cudnn(workload, gpu, router_.library().version());
  } catch (const Error& error) {
    cudaGetLastError();
    not_opened = error.what();
  }

  std::set<AttentionPath> paths;
  std::set<std::string> warnings;
  for (auto& [path, objection] : objections) {
    std::string failure = objection.empty() ? not_opened : objection;
    if (failure.empty()) {
      for (const AttentionCuts& trial : AttentionCuts(workload, gpu).trials()) {
        failure = try_cudnn(trial, path);
        if (!failure.empty() || !path.backward) break;  // trials differ only in how the backward pass is cut
      }
    }
    if (veto_) failure = veto_(failure);
    if (!objection.empty()) continue;
    objection = failure;
    if (failure.empty()) paths.insert(path);
    if (warnings.insert(failure).second) warn_of(failure);
  }
  router_.disable();
  if (!paths.empty()) router_.enable(AttentionCuts(workload, gpu), paths);
  const AttentionChoice choice = describe_attention(workload, objections);
  attention_ = paths.empty() ? "" : router_.library().name();
  log::info("attention: {}, {}", choice.name == "own" ? "Weft's own" : router_.library().name(), choice.reason);
}

}  // namespace weft::cuda

bool weft::lacks_cudnn() {
  return !cuda::has_fused_attention();
}
