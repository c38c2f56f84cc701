#pragma once

#include "model/model.hpp"
#include "shard/host_access.hpp"
#include "shard/weights.hpp"

namespace weft {

// A model and one seat's share of its weights: all that scoring and decoding need. Like its parts, it only takes
// buffers when it is built, so it can be built on an arena that counts.
struct ShardedModel {
  ShardedModel(const ModelConfig& config, const ModelUse& use, bool keep_gathered, const Layout& layout, int seat,
               const Backend& backend, Arena& arena)
      : model(config, use, *backend.device, arena),
        slicing(model.layout(), layout, seat),
        weights(slicing, use.dtype, keep_gathered, backend, arena),
        host(slicing, backend.state_device(), arena) {
    arena.count(Use::scratch, backend.device->scratch_bytes(model.workload()));
  }

  const std::vector<Parameter>& parameters() const { return model.layout().parameters(); }

  Model model;
  Slicing slicing;
  ShardedWeights weights;
  HostAccess host;
};

}  // namespace weft
