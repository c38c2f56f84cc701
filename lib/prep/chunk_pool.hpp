#pragma once

#include <functional>
#include <string>

#include "comm/world.hpp"
#include "prep/chunk_list.hpp"

namespace weft {

// Spreads a list of chunks over the ranks, and a rank's share over its threads.
class ChunkPool {
 public:
  using Work = std::function<void(int worker, int64_t chunk)>;

  // Collective. With 0 workers, the ranks of a node divide the cores that they may use.
  ChunkPool(const World& world, int64_t workers);

  const World& world() const { return world_; }
  int workers() const { return workers_; }

  // This rank's chunks. Those of lower ranks come earlier in the list.
  Range share(const ChunkList& source) const { return source.share(world_.rank(), world_.size()); }

  // Collective. Calls `work` once for each chunk of the share, and shows the job's progress under `label`. If a call
  // throws, all ranks soon throw one SharedError.
  //
  // `open` may give a file a first step, such as unpacking, which its chunks then take before `work`, in order and one
  // at a time. A thread that would have to wait for that begins the next file.
  using Open = std::function<Work(size_t file)>;
  void run(const ChunkList& source, const std::string& label, const Work& work, const Open& open = {}) const;

 private:
  const World& world_;
  int workers_;
};

}  // namespace weft
