#include "plan/context_sizes.hpp"

#include <algorithm>
#include <numeric>

#include "core/text.hpp"
#include "plan/divisors.hpp"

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
  return divisors_of(static_cast<int>(common));
}

void check_context_size(const ModelSpec& model, const Layout& layout) {
  const int asked = layout.context().size;
  const std::vector<int>& groups = layout.group_sizes();
  const int largest = context_sizes(model, std::reduce(groups.begin(), groups.end(), 0, std::gcd<int, int>)).back();
  if (largest % asked == 0) return;

  const auto is_left_over = [&](int64_t count) { return count % asked != 0; };
  const std::vector<int64_t> counts = head_counts(model);
  const auto heads = std::ranges::find_if(counts, is_left_over);
  const auto group = std::ranges::find_if(groups, is_left_over);
  std::vector<std::string> undivided;
  if (heads != counts.end()) undivided.push_back("a layer's " + count_of(*heads, "attention head"));
  if (group != groups.end()) undivided.push_back("a shard group of " + count_of(*group, "rank"));
  const std::vector<std::string> nearest = nearest_divisors(largest, asked);
  const char* subject = nearest.size() == 1 ? "size that divides both the heads and the groups is"
                                            : "sizes that divide both the heads and the groups are";
  const char* other_cure = layout.ranks() % asked == 0 ? "a --shard-size" : "a number of ranks and a --shard-size";
  throw InputError("--context-parallel {} does not divide {}. The nearest {} {}.{}", asked, join(undivided, ", or "),
                   subject, join(nearest, " and "),
                   heads == counts.end() ? fmt::format(" Or give {} that {} divides.", other_cure, asked) : "");
}

}  // namespace weft
