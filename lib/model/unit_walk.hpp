#pragma once

#include <span>

#include "core/activity.hpp"
#include "model/parameters.hpp"

namespace weft {

// Takes a pass through units in an order that is known ahead, so that each is gathered behind the compute of the one
// before.
class UnitWalk {
 public:
  UnitWalk(const ParameterLayout& layout, std::span<const int> route, WeightSource& weights,
           GradientSink* gradients = nullptr)
      : layout_(layout), route_(route), source_(weights), sink_(gradients) {
    source_.prefetch(route_.front());
  }
  UnitWalk(const UnitWalk&) = delete;
  UnitWalk& operator=(const UnitWalk&) = delete;
  ~UnitWalk() { activity::set_detail(""); }

  // `unit` is the one that the walk is in, or the next on its route.
  ConstTensor weights(int unit) {
    if (next_ > 0 && route_[next_ - 1] == unit) return weights_;
    if (next_ == route_.size() || route_[next_] != unit) throw Error("unit {} is not on the route", unit);
    ++next_;
    activity::set_detail(layout_.units()[unit].name);
    weights_ = source_.acquire(unit);
    if (next_ < route_.size()) source_.prefetch(route_[next_]);
    return weights_;
  }

  // Opens the unit's gradient, unless it is open.
  UnitGradient gradients(int unit, Ops& ops, bool has_tokens) {
    if (open_ == unit) return gradients_;
    gradients_ = sink_->open(open_ = unit);
    layout_.units()[unit].clear(ops, gradients_, has_tokens);
    return gradients_;
  }
  void submit() { sink_->submit(std::exchange(open_, -1)); }

 private:
  const ParameterLayout& layout_;
  std::span<const int> route_;
  WeightSource& source_;
  GradientSink* sink_;
  size_t next_ = 0;
  ConstTensor weights_;
  int open_ = -1;
  UnitGradient gradients_;
};

}  // namespace weft
