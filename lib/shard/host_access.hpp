#pragma once

#include <functional>
#include <span>

#include "comm/mesh.hpp"
#include "kernels/arena.hpp"
#include "shard/slicing.hpp"

namespace weft {

// Lets host code read or write a local array as fp32 through a small buffer, a run of one parameter at a time. That is
// how weights are initialised, loaded, saved and hashed with no rank holding more than its share.
class HostAccess {
 public:
  // The run's values, its parameter's index in the table, and the index of its first element in that parameter.
  using Visit = std::function<void(std::span<float> values, int64_t parameter, int64_t first)>;

  HostAccess(const Slicing& slicing, Device& device, Arena& arena);

  void read(ConstTensor local, const Visit& visit) const;

  // `visit` fills the values. Padding becomes zero. An array in 16 bits gets the nearest that it can hold.
  void write(Tensor local, const Visit& visit) const;

  // Collective. Copies the array of group `source` to all other groups.
  void broadcast(Tensor local, const Mesh& mesh, int source) const;

 private:
  // Cuts a local range into runs that fit the buffer.
  void for_each_run(Range range, const std::function<void(Range, std::span<float>)>& visit) const;

  const Slicing& slicing_;
  Device& device_;
  Tensor buffer_;
};

}  // namespace weft
