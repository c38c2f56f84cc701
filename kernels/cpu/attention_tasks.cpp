#include "kernels/cpu/attention_tasks.hpp"

#include <utility>

namespace weft::cpu {
namespace {

// With this many of the largest head to a worker, dealing them out leaves little idle time.
constexpr int64_t kHeadsForBalance = 4;

int64_t length_of(const Sequences& sequences, int64_t index) {
  return sequences.host_offsets[index + 1] - sequences.host_offsets[index];
}

// The keys that a block of queries sees, and as much again as one tile for reading and writing it.
int64_t block_cost(const AttentionInputs& inputs, int64_t sequence, int64_t block) {
  int64_t keys = length_of(inputs.keys, sequence);
  if (inputs.causal) {
    keys -= std::max<int64_t>(length_of(inputs.queries, sequence) - (block + 1) * kQueryBlock, 0);
    if (inputs.window > 0) keys = std::min(keys, inputs.window + kQueryBlock);
  }
  return keys + kQueryBlock;
}

}  // namespace

int64_t longest_keys(const AttentionInputs& inputs) {
  int64_t longest = 0;
  for (int64_t i = 0; i < inputs.keys.count(); ++i) longest = std::max(longest, length_of(inputs.keys, i));
  return longest;
}

int64_t query_blocks(const AttentionInputs& inputs, int64_t sequence) {
  return ceil_div(length_of(inputs.queries, sequence), kQueryBlock);
}

std::vector<std::vector<HeadTask>> split_heads(const AttentionInputs& inputs, int64_t heads, int workers) {
  if (workers == 1) return {};
  const int64_t group = inputs.heads / heads;
  int64_t total = 0, largest = 0;
  for (int64_t sequence = 0; sequence < inputs.queries.count(); ++sequence) {
    int64_t cost = 0;
    for (int64_t block = 0; block < query_blocks(inputs, sequence); ++block)
      cost += group * block_cost(inputs, sequence, block);
    total += heads * cost;
    largest = std::max(largest, cost);
  }
  if (largest * kHeadsForBalance * workers <= total) return {};

  // All blocks are laid end to end, and each goes to the worker in whose stretch its middle lies.
  std::vector<std::vector<HeadTask>> tasks;
  int64_t done = 0, last_owner = -1;
  for (int64_t sequence = 0; sequence < inputs.queries.count(); ++sequence) {
    const int64_t blocks = query_blocks(inputs, sequence);
    for (int64_t head = 0; head < heads; ++head) {
      int first_worker = 0;
      for (int64_t block = 0; block < group * blocks; ++block) {
        const int64_t cost = block_cost(inputs, sequence, block % blocks);
        const int64_t owner = (done + cost / 2) * workers / total;
        if (owner != std::exchange(last_owner, owner)) tasks.emplace_back();
        if (block == 0) first_worker = static_cast<int>(tasks.size()) - 1;
        if (tasks.back().empty() || block == 0) tasks.back().push_back({sequence, head, {block, block}, first_worker});
        ++tasks.back().back().blocks.end;
        done += cost;
      }
      const auto end = static_cast<int>(tasks.size());
      for (int worker = first_worker; worker < end; ++worker) tasks[worker].back().workers = end - first_worker;
    }
  }
  return tasks;
}

}  // namespace weft::cpu
