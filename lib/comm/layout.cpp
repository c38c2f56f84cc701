#include "comm/layout.hpp"

#include <charconv>
#include <map>
#include <numeric>

#include "core/text.hpp"

namespace weft {
namespace {

int parse_size(std::string_view text, std::string_view whole) {
  int size = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (status != std::errc() || end != text.data() + text.size() || size < 1) {
    throw InputError(
        "--shard-size {} is not understood. Give node, world, a number of ranks, a list like 4,2, or in train and plan "
        "auto.",
        whole);
  }
  return size;
}

std::vector<int> parse_sizes(std::string_view shard_size, const std::vector<int>& node_sizes) {
  const int ranks = std::accumulate(node_sizes.begin(), node_sizes.end(), 0);
  if (shard_size == "node") return node_sizes;
  if (shard_size == "world") return {ranks};
  if (shard_size == "auto") {
    throw InputError(
        "--shard-size auto is only for train and plan. Give node, world, a number of ranks, or a list like 4,2.");
  }
  std::vector<int> sizes;
  for (const std::string& piece : split(shard_size, ',')) sizes.push_back(parse_size(trim(piece), shard_size));
  if (sizes.size() == 1) {
    if (ranks % sizes[0] != 0) {
      throw InputError("--shard-size {} does not divide the job's {} ranks. Give a divisor, or list each group's size.",
                       shard_size, ranks);
    }
    sizes.assign(ranks / sizes[0], int{sizes[0]});
  }
  const int64_t listed = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (listed != ranks) {
    throw InputError("--shard-size {} adds up to {} ranks, but the job has {}. Change one or the other.", shard_size,
                     listed, ranks);
  }
  return sizes;
}

}  // namespace

Layout::Layout(std::vector<int> group_sizes, int context_parallel)
    : group_sizes_(std::move(group_sizes)), group_starts_{0}, context_parallel_(context_parallel) {
  for (const int size : group_sizes_) group_starts_.push_back(group_starts_.back() + size);
}

Layout Layout::parse(std::string_view shard_size, const std::vector<int>& node_sizes, int context_parallel) {
  return Layout(parse_sizes(shard_size, node_sizes), context_parallel);
}

int Layout::group_of(int rank) const {
  return static_cast<int>(std::upper_bound(group_starts_.begin(), group_starts_.end(), rank) - group_starts_.begin()) -
         1;
}

Range Layout::slice(int rank, int64_t blocks) const {
  const Range group = ranks_of(group_of(rank));
  const int64_t size = ceil_div(blocks, group.size());
  return {(rank - group.begin) * size, (rank - group.begin + 1) * size};
}

int64_t Layout::common_size(int64_t blocks) const {
  int64_t least = INT64_MAX;
  for (const int size : group_sizes_) least = std::min(least, round_up(blocks, size));
  return least;
}

// Neighbouring segments share an owner, so in ascending order each would wait for all before it. Instead the first
// segments of the widest slices go side by side, then their second ones, and so on.
std::vector<Segment> Layout::segments(int64_t blocks, Range within) const {
  const int64_t common = common_size(blocks);
  const int64_t widest = ceil_div(blocks, std::ranges::min(group_sizes_));
  std::multimap<int, Segment> by_turn;
  int turn = 0;
  for (int64_t begin = within.begin / widest * widest; begin < std::min(common, within.end);) {
    Segment segment{{begin, common}, {}};
    for (int group = 0; group < groups(); ++group) {
      const int64_t size = ceil_div(blocks, group_sizes_[group]);
      segment.owners.push_back(group_starts_[group] + static_cast<int>(begin / size));
      segment.blocks.end = std::min(segment.blocks.end, (begin / size + 1) * size);
    }
    turn = begin % widest == 0 ? 0 : turn + 1;
    begin = segment.blocks.end;
    if (begin > within.begin) by_turn.emplace(turn, std::move(segment));
  }
  std::vector<Segment> ordered;
  ordered.reserve(by_turn.size());
  for (auto& entry : by_turn) ordered.push_back(std::move(entry.second));
  return ordered;
}

std::string Layout::name() const {
  if (std::ranges::count(group_sizes_, group_sizes_[0]) == groups())
    return fmt::format("{}x{}", groups(), group_sizes_[0]);
  std::vector<std::string> sizes(group_sizes_.size());
  std::ranges::transform(group_sizes_, sizes.begin(), [](int size) { return std::to_string(size); });
  return join(sizes, "+");
}

}  // namespace weft
