#pragma once

#include <span>
#include <vector>

#include "shard/slicing.hpp"

namespace weft {

// What Muon adds to a group's update.
struct MuonCost {
  double flops = 0;            // of each round's costliest matrix
  double bytes = 0;            // that all its ranks send
  double busiest_bytes = 0;    // that each round's busiest rank sends, or receives
  double offloaded_bytes = 0;  // that the same would copy from and to its host
};

// Which rank of a group orthogonalises which matrix, and when. Pure arithmetic.
//
// Rank i takes the ith matrix of each round. The costliest come first, so a round's matrices take equally long, and no
// rank waits for longer in all than one matrix takes. Those of one cost keep the model's order, so a round's pieces
// come from all ranks.
class MuonRounds {
 public:
  MuonRounds(std::vector<const Parameter*> matrices, const Slicing& slicing);

  int64_t count() const { return ceil_div(std::ssize(matrices_), slicing_.group_size()); }
  std::span<const Parameter* const> matrices(int64_t round) const;

  // The elements of a matrix that a rank of the group holds.
  Range held(const Parameter& matrix, int64_t rank) const;

  // In a rank's buffer, its pieces of a round's matrices follow each other, each this long.
  static int64_t room_for(Range piece) { return round_up(piece.size(), kUnitAlignment); }

  // In elements, and the same for all the group's ranks.
  int64_t largest_matrix() const { return largest_matrix_; }
  int64_t largest_gram() const { return largest_gram_; }
  int64_t room_for_pieces() const { return room_for_pieces_; }

  const MuonCost& cost() const { return cost_; }

 private:
  void measure(std::span<const Parameter* const> round);

  std::vector<const Parameter*> matrices_;
  const Slicing& slicing_;
  int64_t largest_matrix_ = 0;
  int64_t largest_gram_ = 0;
  int64_t room_for_pieces_ = 0;
  MuonCost cost_;
};

}  // namespace weft
