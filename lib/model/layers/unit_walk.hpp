#pragma once

#include <span>

#include "core/activity.hpp"
#include "model/layers/pass.hpp"
#include "model/model_parameters.hpp"

namespace weft {

// Gets a model's units from the sources of its two tables.
struct UnitSource {
  const ModelParameters& parameters;
  WeightSource& trained;
  WeightSource* frozen;

  void prefetch(int unit) const {
    const ModelParameters::ModelUnit& parts = parameters.units()[unit];
    if (parts.trained >= 0) trained.prefetch(parts.trained);
    if (parts.frozen >= 0) frozen->prefetch(parts.frozen);
  }

  UnitWeights acquire(int unit) const {
    const ModelParameters::ModelUnit& parts = parameters.units()[unit];
    return {parts.trained >= 0 ? trained.acquire(parts.trained) : ConstTensor{},
            parts.frozen >= 0 ? frozen->acquire(parts.frozen) : ConstTensor{}};
  }

  // Absent if nothing in the unit is trained.
  UnitGradient open(int unit, GradientSink& sink, Ops& device, bool has_tokens) const {
    const int part = parameters.units()[unit].trained;
    if (part < 0) return {};
    const UnitGradient gradient = sink.open(part);
    parameters.trained().units()[part].clear(device, gradient, has_tokens);
    return gradient;
  }

  void submit(int unit, GradientSink& sink) const {
    if (const int part = parameters.units()[unit].trained; part >= 0) sink.submit(part);
  }
};

// Takes a pass through units in an order that is known ahead, so that each is gathered behind the compute of the one
// before.
class UnitWalk {
 public:
  UnitWalk(Ops& device, const UnitSource& source, std::span<const int> route, GradientSink* gradients = nullptr)
      : device_(device), source_(source), route_(route), sink_(gradients) {
    if (!route_.empty()) source_.prefetch(route_.front());
  }
  UnitWalk(const UnitWalk&) = delete;
  UnitWalk& operator=(const UnitWalk&) = delete;
  ~UnitWalk() { activity::set_detail(""); }

  // `unit` is the one that the walk is in, or the next on its route.
  Pass forward(int unit, const DeviceBatch& batch) {
    if (next_ == 0 || route_[next_ - 1] != unit) {
      if (next_ == route_.size() || route_[next_] != unit) throw Error("unit {} is not on the route", unit);
      activity::set_detail(source_.parameters.units()[unit].name);
      weights_ = source_.acquire(unit);
      if (++next_ < route_.size()) source_.prefetch(route_[next_]);
    }
    return {device_, batch, weights_};
  }

  // Also opens the unit's gradient, unless it is open.
  Pass backward(int unit, const DeviceBatch& batch) {
    Pass pass = forward(unit, batch);
    if (open_ != unit) gradients_ = source_.open(open_ = unit, *sink_, device_, batch.reaches_all_weights());
    pass.gradients = gradients_;
    pass.defers_sums = true;
    return pass;
  }

  void submit() {
    device_.finish_sums();
    source_.submit(std::exchange(open_, -1), *sink_);
  }

 private:
  Ops& device_;
  UnitSource source_;
  std::span<const int> route_;
  GradientSink* sink_;
  size_t next_ = 0;
  UnitWeights weights_;
  int open_ = -1;
  UnitGradient gradients_;
};

}  // namespace weft
