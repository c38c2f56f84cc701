#pragma once

#include <vector>

#include "kernels/ops.hpp"

// How attention is divided among threads. Pure arithmetic.
namespace weft::cpu {

inline constexpr int64_t kQueryBlock = 64;
inline constexpr int64_t kMostLanes = 16;  // of any instruction set

// A run of one sequence's blocks of queries, for one head. In the backward pass that is a key head, and the blocks of
// its query heads follow each other.
struct HeadTask {
  int64_t sequence = 0;
  int64_t head = 0;
  Range blocks;
  int first_worker = 0;  // it and the next share this head. It has it last, and the others first.
  int workers = 1;
};

int64_t longest_keys(const AttentionInputs& inputs);
int64_t query_blocks(const AttentionInputs& inputs, int64_t sequence);

// Each worker's tasks, of near-equal cost, where `heads` are too few or too unequal to be dealt out whole. Otherwise
// empty. Workers that would get nothing are left out.
std::vector<std::vector<HeadTask>> split_heads(const AttentionInputs& inputs, int64_t heads, int workers);

}  // namespace weft::cpu
