#include "interop/exported_weights.hpp"

#include <algorithm>

#include "checkpoint/checksum.hpp"

namespace weft {

ExportedWeights::ExportedWeights(const Path& path, const Path& base_model) : file_(path, std::nullopt, base_model) {
  if (file_.description() == nullptr)
    throw InputError("{} does not say what model it holds. Export the checkpoint that it came from.", path.string());
  if (const ModelSpec& spec = file_.description()->model; spec.tuning.has_adapter()) {
    for (const Parameter& parameter : parameters_of(spec)) adapter_[parameter.name] = parameter;
  }
}

void ExportedWeights::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  read_stored(parameter, first, values);
  const std::string module = module_of(parameter.name);
  if (!parameter.is_bias() && adapter_.contains(lora_b(module)))
    add_adapter(module, first / parameter.row_size(), values);
  if (all_finite(values)) return;
  throw InputError("{}: {} is not finite, so the file is damaged or the run had diverged. Use another.",
                   file_.path().string(), parameter.name);
}

void ExportedWeights::read_stored(const Parameter& parameter, int64_t first, std::span<float> values) {
  file_.read(parameter, first, values);
  if (file_.is_of_base(parameter)) {
    base_checksum_ += checksum(values, parameter, first);
  } else if (file_.checkpoint() != nullptr && !summed_.contains(parameter.name)) {
    own_checksum_ += checksum(values, parameter, first);
  }
}

void ExportedWeights::hold(std::vector<float>& values, const std::string& name) {
  const Parameter& parameter = adapter_.at(name);
  values.resize(parameter.elements.size());
  read_stored(parameter, 0, values);
  summed_.insert(name);
}

// The term is summed apart, since it is small beside the weights.
void ExportedWeights::add_adapter(const std::string& module, int64_t first_row, std::span<float> values) {
  const Tuning& tuning = file_.description()->model.tuning;
  if (std::exchange(held_module_, module) != module) {
    hold(a_, tuning.a_of(module));
    hold(b_, lora_b(module));
  }
  const int64_t inputs = std::ssize(a_) / tuning.rank;
  const auto scale = static_cast<float>(tuning.scale());
  std::vector<float> term(inputs);
  for (int64_t row = 0; row < std::ssize(values) / inputs; ++row) {
    std::ranges::fill(term, 0.0F);
    for (int64_t k = 0; k < tuning.rank; ++k) {
      const float b = b_[(first_row + row) * tuning.rank + k];
      for (int64_t i = 0; i < inputs; ++i) term[i] += b * a_[k * inputs + i];
    }
    for (int64_t i = 0; i < inputs; ++i) values[row * inputs + i] += scale * term[i];
  }
}

void ExportedWeights::check_base() const {
  constexpr int64_t kRunSize = 1 << 20;
  uint64_t sum = 0;
  std::vector<float> values;
  for (const Parameter& parameter : frozen_parameters_of(file_.description()->model)) {
    for (const Range run : split_range({0, parameter.elements.size()}, kRunSize)) {
      values.resize(run.size());
      file_.read(parameter, run.begin, values);
      sum += checksum(values, parameter, run.begin);
    }
  }
  file_.verify_base(sum);
}

void ExportedWeights::verify(bool with_base) const {
  if (const CheckpointReader* reader = file_.checkpoint()) reader->verify(checkpoint_format::weights, own_checksum_);
  if (with_base) file_.verify_base(base_checksum_);
}

}  // namespace weft
