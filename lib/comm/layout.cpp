#include "comm/layout.hpp"

#include <charconv>
#include <numeric>
#include <set>

#include "core/text.hpp"

namespace weft {
namespace {

// Every unit is padded to a multiple of the parts, so many coprime sizes would waste memory.
constexpr int64_t kMaxParts = 1 << 20;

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

}  // namespace

Layout::Layout(std::vector<int> group_sizes) : group_sizes_(std::move(group_sizes)), group_starts_{0} {
  for (const int size : group_sizes_) {
    group_starts_.push_back(group_starts_.back() + size);
    parts_ = std::lcm(parts_, int64_t{size});
    if (parts_ > kMaxParts) {
      throw InputError("the shard groups have too many different sizes. Choose fewer with --shard-size.");
    }
  }
  std::set<int64_t> cuts;
  for (const int size : std::set<int>(group_sizes_.begin(), group_sizes_.end())) {
    for (int i = 1; i <= size; ++i) cuts.insert(parts_ / size * i);
  }
  for (const int64_t cut : cuts) segments_.push_back({segments_.empty() ? 0 : segments_.back().end, cut});
}

Layout Layout::parse(std::string_view shard_size, const std::vector<int>& node_sizes) {
  const int ranks = std::accumulate(node_sizes.begin(), node_sizes.end(), 0);
  if (shard_size == "node") return Layout(node_sizes);
  if (shard_size == "world") return Layout({ranks});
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
    return Layout(std::vector<int>(ranks / sizes[0], sizes[0]));
  }
  const int64_t listed = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (listed != ranks) {
    throw InputError("--shard-size {} adds up to {} ranks, but the job has {}. Change one or the other.", shard_size,
                     listed, ranks);
  }
  return Layout(sizes);
}

int Layout::group_of(int seat) const {
  return static_cast<int>(std::upper_bound(group_starts_.begin(), group_starts_.end(), seat) - group_starts_.begin()) -
         1;
}

Range Layout::slice(int seat) const {
  const Range group = seats(group_of(seat));
  const int64_t size = parts_ / group.size();
  return {(seat - group.begin) * size, (seat - group.begin + 1) * size};
}

std::string Layout::name() const {
  if (std::ranges::count(group_sizes_, group_sizes_[0]) == groups())
    return fmt::format("{}x{}", groups(), group_sizes_[0]);
  std::vector<std::string> sizes(group_sizes_.size());
  std::ranges::transform(group_sizes_, sizes.begin(), [](int size) { return std::to_string(size); });
  return join(sizes, "+");
}

}  // namespace weft
