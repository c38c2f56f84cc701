#pragma once

#include <map>

#include "kernels/cuda/fused_attention.hpp"
#include "kernels/device.hpp"

namespace weft::cuda {

// Decides which calls go to cuDNN, and makes them. A graph takes up to seconds to build, so only micro-batches whose
// sequences all have the workload's full length qualify. The decision depends on the call alone, never on earlier
// calls, so it is the same whichever rank gets a micro-batch.
class AttentionRouter {
 public:
  explicit AttentionRouter(const cudaDeviceProp& gpu);

  // Whether cuDNN would serve this workload on this GPU.
  bool suits(const Workload& workload) const;
  int64_t workspace_bytes(const Workload& workload) const;

  // Routes the calls of a workload that suits to the library, and no others. Throws if the library cannot be opened.
  void enable(const Workload& workload, cudaStream_t stream);
  void disable() { enabled_ = false; }
  std::string library_name() const { return library_->name(); }

  // Queues the pass, which is backward if there is a dy, or returns false. `workspace` has workspace_bytes().
  bool try_run(const ByPort<ConstTensor>& tensors, const AttentionInputs& inputs, std::byte* workspace);

  // The reason for the library's latest refusal of a new shape; empty if it has been taken already.
  std::string take_refusal() { return std::exchange(refusal_, {}); }

 private:
  // How much one backward call takes on. To repeat its bits cuDNN stores a score for every pair of positions, so a
  // micro-batch may have to be cut by sequences, or even by key heads.
  struct Piece {
    int64_t sequences = 0;
    int64_t kv_heads = 0;
    int64_t workspace_bytes = 0;
  };
  Piece largest_piece(const Workload& workload) const;

  bool qualifies(const ByPort<ConstTensor>& tensors, const AttentionInputs& inputs) const;
  FusedGraph* graph_for(const FusedShape& shape);

  int capability_major_;
  int64_t workspace_limit_;
  bool enabled_ = false;
  Workload workload_;
  Piece piece_;
  std::unique_ptr<FusedAttention> library_;
  std::map<FusedShape, std::unique_ptr<FusedGraph>> graphs_;  // null where it was refused
  std::string refusal_;
};

}  // namespace weft::cuda
