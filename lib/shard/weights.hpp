#pragma once

#include <vector>

#include "comm/backend.hpp"
#include "kernels/arena.hpp"
#include "shard/slicing.hpp"

namespace weft {

struct WeightOptions {
  DType master = DType::f32;
  bool keep_gathered = false;  // every unit has a buffer of its own, and is gathered once in an update
};

// This rank's slices of the weights, and the buffers in which its group gathers whole units from them. A unit stays
// gathered until its buffer is needed or the weights change, so the last blocks of the forward pass serve the backward
// pass too. Of a unit in parts a rank gathers only its own, and nothing if that is its slice, as in a group of one
// rank. With offload the slices are in host memory, and each is uploaded into the buffer first.
class ShardedWeights final : public WeightSource {
 public:
  // The model computes in `dtype`.
  ShardedWeights(const Slicing& slicing, DType dtype, WeightOptions options, const Backend& backend, Arena& arena);

  // Local arrays. The copy is what the model computes with; it is absent if the master weights have that type.
  Tensor master() const { return master_; }
  Tensor working_copy() const { return working_copy_; }

  // Call after changing both arrays, or after changing only the master weights.
  void changed();
  void master_changed();

  void prefetch(int unit) override;
  ConstTensor acquire(int unit) override;

 private:
  struct Gathered {
    Tensor buffer;
    int unit = -1;
    Ticket ticket;
    int64_t upload = 0;
  };

  Tensor own_slice(int unit) const;
  bool needs_buffer(int unit) const { return slicing_.holders(unit) > 1 || backend_.offloads(); }
  Range upload_range(int unit) const;
  Gathered& place_of(int unit);

  const Slicing& slicing_;
  const Backend& backend_;
  Tensor master_;
  Tensor working_copy_;
  std::vector<Gathered> places_;  // the resident units', then the blocks'
  int acquired_ = 0;              // the last block
};

}  // namespace weft
