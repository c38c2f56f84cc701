#include "telemetry/expert_load.hpp"

#include <algorithm>
#include <numeric>

namespace weft {

void ExpertLoad::add(std::span<const int64_t> tokens, int64_t experts) {
  if (tokens.empty()) return;
  blocks_.resize(tokens.size() / experts, std::vector<int64_t>(experts));
  for (int64_t i = 0; i < std::ssize(tokens); ++i) blocks_[i / experts][i % experts] += tokens[i];
  ++updates_;
}

ExpertLoad::Summary ExpertLoad::summary() const {
  Summary all;
  for (const std::vector<int64_t>& block : blocks_) {
    all.idle += std::ranges::count(block, 0);
    const double mean = std::accumulate(block.begin(), block.end(), 0.0) / static_cast<double>(block.size());
    if (mean == 0) continue;
    const auto [least, most] = std::ranges::minmax(block);
    all.least = std::min(all.least, static_cast<double>(least) / mean);
    all.most = std::max(all.most, static_cast<double>(most) / mean);
  }
  return all;
}

}  // namespace weft
