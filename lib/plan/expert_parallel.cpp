#include "plan/expert_parallel.hpp"

#include <numeric>
#include <set>

#include "core/text.hpp"
#include "plan/divisors.hpp"

namespace weft {
namespace {

// Its divisors are the values that divide the experts and all these counts of ranks.
int largest_size(const RunShape& run, const std::vector<int>& ranks) {
  return std::reduce(ranks.begin(), ranks.end(), static_cast<int>(run.model.decoder.experts()), std::gcd<int, int>);
}

}  // namespace

std::vector<int> expert_sizes_to_try(const RunShape& run, const Cluster& cluster) {
  if (run.model.decoder.experts() == 0 || run.options.solver.reproducible) return {1};
  std::set<int> sizes{1, largest_size(run, cluster.node_sizes())};
  if (const int own = run.options.solver.expert_parallel; largest_size(run, {cluster.ranks()}) % own == 0)
    sizes.insert(own);
  return {sizes.begin(), sizes.end()};
}

void check_expert_parallel(const RunShape& run, const Layout& layout) {
  const int asked = run.options.solver.expert_parallel;
  if (asked == 1) return;
  const int64_t experts = run.model.decoder.experts();
  if (experts == 0)
    throw InputError("--expert-parallel needs a mixture of experts, and this {} has none. Leave it out.",
                     run.model.arch);
  const int largest = largest_size(run, layout.group_sizes());
  if (largest % asked == 0) return;
  const bool divides_experts = experts % asked == 0;
  throw InputError(
      "--expert-parallel {} must divide both the {} and the ranks of each shard group, in the layout {}. Give {}{}.",
      asked, count_of(experts, "expert"), layout.name(), join(nearest_divisors(largest, asked), " or "),
      divides_experts ? fmt::format(", or a --shard-size that is a multiple of {}", asked) : "");
}

}  // namespace weft
