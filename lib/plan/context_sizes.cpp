#include "plan/context_sizes.hpp"

#include <algorithm>
#include <numeric>

#include "core/text.hpp"

namespace weft {
namespace {

std::vector<int64_t> head_counts(const ModelSpec& model) {
  std::vector<int64_t> counts;
  counts.reserve(model.decoder.blocks.size());
  for (const BlockSpec& block : model.decoder.blocks) counts.push_back(block.attention.heads);
  if (!model.encoder) return counts;
  for (const BlockSpec& block : model.encoder->blocks) counts.push_back(block.attention.heads);
  return counts;
}

}  // namespace

std::vector<int> context_sizes(const ModelSpec& model, int ranks) {
  int64_t common = ranks;
  for (const int64_t heads : head_counts(model)) common = std::gcd(common, heads);
  std::vector<int> sizes;
  for (int size = 1; size <= common; ++size) {
    if (common % size == 0) sizes.push_back(size);
  }
  return sizes;
}

void check_context_size(const ModelSpec& model, const Layout& layout) {
  const int asked = layout.context().size;
  const std::vector<int>& groups = layout.group_sizes();
  const std::vector<int> sizes = context_sizes(model, std::reduce(groups.begin(), groups.end(), 0, std::gcd<int, int>));
  const auto above = std::ranges::lower_bound(sizes, asked);
  if (above != sizes.end() && *above == asked) return;

  const auto is_left_over = [&](int64_t count) { return count % asked != 0; };
  const std::vector<int64_t> counts = head_counts(model);
  const auto heads = std::ranges::find_if(counts, is_left_over);
  const auto group = std::ranges::find_if(groups, is_left_over);
  std::vector<std::string> undivided;
  if (heads != counts.end()) undivided.push_back("a layer's " + count_of(*heads, "attention head"));
  if (group != groups.end()) undivided.push_back("a shard group of " + count_of(*group, "rank"));
  const std::string nearest =
      above == sizes.end()
          ? fmt::format("size that divides both the heads and the groups is {}", sizes.back())
          : fmt::format("sizes that divide both the heads and the groups are {} and {}", *std::prev(above), *above);
  const char* other_cure = layout.ranks() % asked == 0 ? "a --shard-size" : "a number of ranks and a --shard-size";
  throw InputError("--context-parallel {} does not divide {}. The nearest {}.{}", asked, join(undivided, ", or "),
                   nearest,
                   heads == counts.end() ? fmt::format(" Or give {} that {} divides.", other_cure, asked) : "");
}

}  // namespace weft
