#pragma once

#include <optional>

#include "model/model.hpp"
#include "shard/host_access.hpp"
#include "shard/weights.hpp"

namespace weft {

// One rank's share of the parameters that are not trained: slices in the working type, and the buffers of their
// gathers. Each group fills its own, so they never cross between replicas.
struct FrozenWeights {
  FrozenWeights(const ParameterTable& table, DType dtype, bool keep_gathered, const Layout& layout, int rank,
                const Backend& backend, Arena& arena)
      : slicing(table, layout, rank),
        weights(slicing, dtype, {dtype, keep_gathered}, backend, arena),
        host(slicing, backend.state_device(), arena) {}

  Slicing slicing;
  ShardedWeights weights;
  HostAccess host;
};

// A model and one rank's share of its weights: all that scoring and decoding need. Like its parts, it only takes
// buffers when it is built, so it can be built on an arena that counts.
struct ShardedModel {
  ShardedModel(const ModelSpec& spec, const ModelUse& use, WeightOptions options, const Layout& layout, int rank,
               const Backend& backend, Arena& arena)
      : model(spec, on_device(use, *backend.device), *backend.device, arena),
        slicing(model.table(), layout, rank),
        weights(slicing, use.dtype, options, backend, arena),
        host(slicing, backend.state_device(), arena) {
    Workload longest = model.workload();
    longest.tokens = use.rows();
    longest.length = use.limits.length;
    const Device& device = *backend.device;
    arena.count(Use::scratch, std::max(device.scratch_bytes(model.workload()), device.scratch_bytes(longest)));
    if (!spec.tuning.is_partial()) return;
    frozen.emplace(model.frozen_table(), use.dtype, options.keep_gathered, layout, rank, backend, arena);
    model.take_frozen_weights_from(frozen->weights);
  }

  const std::vector<Parameter>& parameters() const { return model.table().parameters(); }

  Model model;
  Slicing slicing;  // these three are of the trained parameters
  ShardedWeights weights;
  HostAccess host;
  std::optional<FrozenWeights> frozen;

 private:
  static ModelUse on_device(ModelUse use, const Device& device) {
    use.matmuls_sum_biases = device.info().is_host;
    return use;
  }
};

}  // namespace weft
