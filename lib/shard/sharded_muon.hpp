#pragma once

#include "optim/newton_schulz.hpp"
#include "optim/optimizer.hpp"
#include "shard/gradients.hpp"
#include "shard/muon_rounds.hpp"

namespace weft {

// A rank's local arrays, on Backend::state_device().
struct TrainedArrays {
  Tensor weights;
  Tensor working_copy;  // or absent
  Tensor first_moment;
  Tensor second_moment;
  Tensor checksums;  // StateChecksums::sums

  Tensor working(Range local) const { return working_copy.empty() ? Tensor{} : working_copy.flat(local); }
};

// For a state in bf16. Rounding follows the parameter, the index in it and the update, and so not the layout.
RoundingKey rounding_key(const Parameter& parameter, int64_t update);

// Muon on matrices that are cut across a group. The momentum and the weights stay with the ranks that hold them. Only
// the direction travels, in bf16: to the one rank that orthogonalises it, and back.
class ShardedMuon {
 public:
  ShardedMuon(std::vector<const Parameter*> matrices, const Slicing& slicing, const Backend& backend, Arena& arena);

  const MuonCost& cost() const { return rounds_.cost(); }

  // Collective. Each group orthogonalises for itself, so replicas stay equal only if their matmuls round alike. Unlike
  // CPUs take the matmuls that all have, and for unlike GPUs it throws.
  void agree_on_matmuls(const Mesh& mesh);

  // Collective for the group.
  void step(const OptimizerOptions& options, const OptimizerStep& update, const TrainedArrays& arrays,
            const ShardedGradients& gradients);

 private:
  // This rank's piece of a matrix.
  struct OwnPiece {
    const Parameter* matrix;
    int64_t first;  // in the matrix
    Range local;
    Range staged;
  };

  std::vector<OwnPiece> own_pieces(int64_t round) const;
  void orthogonalize_round(const std::vector<OwnPiece>& pieces);

  MuonRounds rounds_;
  const Slicing& slicing_;
  const Backend& backend_;
  NewtonSchulzBuffers buffers_;  // while the matrix travels, the spare one holds this rank's pieces
  Tensor staged_;                // those pieces on Backend::state_device()
  bool portable_ = false;
};

}  // namespace weft
