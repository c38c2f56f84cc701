#pragma once

#include "interop/export.hpp"
#include "interop/tensor_files.hpp"

// An adapter's weights as PEFT saves them.
namespace weft {

inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";

class PeftWeights {
 public:
  // Throws InputError unless the folder has exactly the tensors of this spec's adapter.
  PeftWeights(const Path& folder, const ModelSpec& spec);

  void read(const Parameter& parameter, int64_t first, std::span<float> values) const {
    tensors_.read(places_.at(parameter.name), parameter.row_size(), first, values);
  }

  // The checksum of the base's weights, which only Weft's exports have; otherwise 0.
  uint64_t base_weights() const { return base_weights_; }

 private:
  TensorFiles tensors_;
  std::map<std::string, TensorPlace> places_;  // by parameter
  uint64_t base_weights_ = 0;
};

// Throws InputError if PEFT could not make this model from its base and an adapter.
ExportPlan plan_peft_export(const ModelDescription& description, const BaseModel& base);

}  // namespace weft
