#include "batch/packing.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/activity.hpp"
#include "core/hash.hpp"
#include "core/numbers.hpp"

namespace weft {
namespace {

constexpr int64_t kTolerancePercent = 2;
constexpr int64_t kItemsInATick = 1 << 16;

// How many items of each length wait for a bin, in a Fenwick tree over the distinct lengths.
class Waiting {
 public:
  explicit Waiting(const std::vector<int32_t>& sorted) {
    std::ranges::unique_copy(sorted, std::back_inserter(lengths_));
    tree_.resize(lengths_.size() + 1);
    for (const int32_t length : lengths_) add(length, std::ssize(std::ranges::equal_range(sorted, length)));
  }

  int64_t size() const { return size_; }

  void add(int64_t length, int64_t count) {
    size_ += count;
    for (size_t node = kinds_up_to(length); node < tree_.size(); node += node & -node) tree_[node] += count;
  }

  // That of the item at this place, from the shortest.
  int64_t length_at(int64_t place) const {
    size_t node = 0;
    for (size_t step = std::bit_floor(tree_.size()); step > 0; step /= 2) {
      if (node + step >= tree_.size() || tree_[node + step] > place) continue;
      node += step;
      place -= tree_[node];
    }
    return lengths_[node];
  }

  // 0 if there is none.
  int64_t longest_up_to(int64_t length) const {
    int64_t count = 0;
    for (size_t node = kinds_up_to(length); node > 0; node &= node - 1) count += tree_[node];
    return count > 0 ? length_at(count - 1) : 0;
  }

  size_t kinds_up_to(int64_t length) const { return std::ranges::upper_bound(lengths_, length) - lengths_.begin(); }

 private:
  std::vector<int32_t> lengths_;
  std::vector<int64_t> tree_;
  int64_t size_ = 0;
};

// The lengths in the next bin. The longest item comes first, since it is the hardest to place. Items drawn at random
// follow while any would fit, so that lengths mix, and then those that fit best. If too much room is still left,
// members give way to longer items.
std::vector<int64_t> fill_bin(Waiting& waiting, int64_t room, int64_t tolerance, uint64_t key) {
  std::vector<int64_t> members;
  for (int64_t length = 0; (length = waiting.longest_up_to(room)) > 0; room -= length) {
    if (!members.empty() && length == waiting.length_at(waiting.size() - 1))
      length = waiting.length_at(static_cast<int64_t>(keyed_random(key, members.size()) % waiting.size()));
    waiting.add(length, -1);
    members.push_back(length);
  }
  for (int64_t& member : members) {
    if (room <= tolerance) break;
    const int64_t longer = waiting.longest_up_to(member + room);
    if (longer <= member) continue;
    waiting.add(longer, -1);
    waiting.add(member, 1);
    room -= longer - member;
    member = longer;
  }
  return members;
}

}  // namespace

Packing::Packing(std::vector<int32_t> lengths, int64_t capacity, uint64_t key)
    : lengths_(std::move(lengths)), bin_of_(lengths_.size()), tolerance_(capacity * kTolerancePercent / 100) {
  Waiting waiting(lengths_);
  std::vector<int64_t> next_item{0};  // by the number of distinct lengths up to the item's
  for (int64_t item = 0; item < std::ssize(lengths_); ++item) {
    if (item == 0 || lengths_[item] != lengths_[item - 1]) next_item.push_back(item);
  }
  while (waiting.size() > 0) {
    const std::vector<int64_t> members = fill_bin(waiting, capacity, tolerance_, keyed_random(key, bins()));
    for (const int64_t length : members) bin_of_[next_item[waiting.kinds_up_to(length)]++] = bins();
    room_.push_back(capacity - std::reduce(members.begin(), members.end()));
    starts_.push_back(starts_.back() + std::ssize(members));
    activity::tick();
  }
}

// A Fisher-Yates shuffle, in which an item draws only from those that would fit in its place.
std::vector<int64_t> Packing::exchanged_items(uint64_t key) const {
  std::vector<int64_t> bin_of = bin_of_;
  std::vector<int64_t> room = room_;
  for (int64_t item = 0; item < std::ssize(lengths_); ++item) {
    if (item % kItemsInATick == 0) activity::tick();
    const auto first = lengths_.begin() + item;
    const int64_t longest = *first + std::min(room[bin_of[item]], tolerance_);
    const int64_t choices = std::upper_bound(first, lengths_.end(), longest) - first;
    const int64_t other = item + static_cast<int64_t>(keyed_random(key, item) % choices);
    const int64_t more = lengths_[other] - *first;
    if (more > 0 && room[bin_of[other]] + more > tolerance_) continue;
    room[bin_of[item]] -= more;
    room[bin_of[other]] += more;
    std::swap(bin_of[item], bin_of[other]);
  }
  return by_bin(bin_of);
}

std::vector<int64_t> Packing::by_bin(const std::vector<int64_t>& bin_of) const {
  std::vector<int64_t> items(bin_of.size());
  std::vector<int64_t> next = starts_;
  for (int64_t item = 0; item < std::ssize(bin_of); ++item) items[next[bin_of[item]]++] = item;
  return items;
}

// Evenly spaced items stand for all, so the trials take no time on any corpus.
int64_t capacity_that_fills(const std::vector<int32_t>& lengths, int64_t least) {
  constexpr size_t kMostItems = 4096;
  constexpr int64_t kSteps = 32;
  constexpr int64_t kFullPerMille = 975;
  std::vector<int32_t> sample(std::min(lengths.size(), kMostItems));
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = lengths[(2 * i + 1) * lengths.size() / (2 * sample.size())];
  const int64_t tokens = std::accumulate(sample.begin(), sample.end(), int64_t{0});
  std::pair<int64_t, int64_t> best{INT64_MAX, least};  // the room in all bins, and in one
  for (int64_t step = 0; step <= kSteps; ++step) {
    const int64_t capacity = least + least * step / kSteps;
    const int64_t bins = Packing(sample, capacity, 0).bins();
    // With few bins, the one that holds what is left over keeps any packing from being full.
    if (bins == ceil_div(tokens, capacity) || 1000 * tokens >= kFullPerMille * bins * capacity) return capacity;
    best = std::min(best, {bins * capacity, capacity});
  }
  return best.second;
}

}  // namespace weft
