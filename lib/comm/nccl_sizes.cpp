#include "comm/nccl_sizes.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <numeric>

namespace weft {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kPage = 2 * kMiB;                  // every buffer is rounded up to this
constexpr int64_t kLowLatencyBytes = 5'443'584;      // the protocols LL and LL128, and a connection's header
constexpr int64_t kSwitchBytes = 2 * kMiB;           // of NVLS, for each channel and each rank on the node
constexpr int64_t kSharedNetworkBytes = 4 * kMiB;    // of send and receive, for each channel and each rank on the node
constexpr int64_t kMostChannelsToOnePeerOfMany = 8;  // between nodes, a peer gets one channel for each adapter
constexpr int kMostChannels = 64;

// NCCL ignores a value that is not a number.
int64_t variable(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  if (text == nullptr) return otherwise;
  char* end = nullptr;
  const int64_t value = std::strtoll(text, &end, 0);
  return end != text ? value : otherwise;
}

int channel_variable(const char* name, int least, int otherwise) {
  return static_cast<int>(std::clamp<int64_t>(variable(name, otherwise), least, kMostChannels));
}

// How the ranks of a communicator lie on the nodes.
struct Spread {
  bool spans_nodes() const { return on_one_node < ranks; }

  int64_t ranks = 0;
  int on_one_node = 0;  // the most
};

struct Used {
  bool gathers = false;  // all-gather or reduce-scatter
  bool all_reduce = false;
  bool all_to_all = false;
};

// A link is a channel's connection to one peer and its connection from one.
int64_t communicator_bytes(const Spread& spread, int64_t channels, Used used, int capability,
                           const NcclSettings& settings) {
  if (spread.ranks == 1) return 0;
  const int64_t buffers = round_up(settings.buffer_bytes + kLowLatencyBytes, kPage);
  const int64_t near_link = settings.peer_to_peer ? buffers + kPage : 0;  // or else it is in host memory
  const int64_t far_link = 2 * buffers;
  const bool shares_nodes = spread.on_one_node > 1;
  const bool uses_switch = settings.nvls && capability >= 90 && shares_nodes;

  // A ring is one link. A tree is a chain inside a node; between nodes, a rank has three neighbours on half of the
  // channels and one on the rest. With one rank on each node, gathers may use a binomial tree in each direction.
  int64_t near = spread.spans_nodes() ? 0 : 1;
  int64_t far = 1 - near;
  if (used.all_reduce && shares_nodes) near += 2;
  if (used.all_reduce && spread.spans_nodes()) far += uses_switch ? 4 : 2;
  if (used.gathers && !shares_nodes) far += 2 * static_cast<int64_t>(std::bit_width<uint64_t>(spread.ranks - 1));
  int64_t bytes = channels * (std::min<int64_t>(near, spread.on_one_node - 1) * near_link +
                              std::min(far, spread.ranks - 1) * far_link);
  if (uses_switch) bytes += channels * spread.on_one_node * kSwitchBytes;
  if (!used.all_to_all) return bytes;

  // Sends and receives have links of their own to every peer on the node, on a power of two of channels.
  const auto lanes = static_cast<int64_t>(std::bit_ceil<uint64_t>(channels));
  const int64_t to_one_peer = spread.spans_nodes() ? std::min(lanes, kMostChannelsToOnePeerOfMany) : lanes;
  bytes += (spread.on_one_node - 1) * to_one_peer * near_link;
  return bytes + (spread.spans_nodes() ? lanes * spread.on_one_node * kSharedNetworkBytes : 0);
}

}  // namespace

int most_on_one_node(const std::vector<int>& nodes) {
  std::map<int, int> counts;
  int most = 0;
  for (const int node : nodes) most = std::max(most, ++counts[node]);
  return most;
}

NcclSettings NcclSettings::from_environment() {
  constexpr int64_t kLargestBuffer = INT32_MAX;
  const NcclSettings usual;
  return {.max_ctas = channel_variable("NCCL_MAX_CTAS", 0, 0),
          .min_channels = channel_variable("NCCL_MIN_NCHANNELS", 0, channel_variable("NCCL_MIN_NRINGS", 0, 0)),
          .max_channels = channel_variable("NCCL_MAX_NCHANNELS", 1, usual.max_channels),
          .buffer_bytes = std::clamp<int64_t>(variable("NCCL_BUFFSIZE", usual.buffer_bytes), 0, kLargestBuffer),
          .peer_to_peer = variable("NCCL_P2P_DISABLE", 0) != 1,
          .nvls = variable("NCCL_NVLS_ENABLE", 1) != 0};
}

int NcclSettings::channels(int asked) const {
  return std::max(std::min(max_ctas > 0 ? max_ctas : asked, max_channels), min_channels);
}

int64_t nccl_buffer_bytes(const Layout& layout, const std::vector<int>& node_sizes, const NcclTraffic& traffic,
                          int capability, const NcclSettings& settings) {
  std::vector<int> node_of_rank;
  for (int node = 0; node < std::ssize(node_sizes); ++node) {
    node_of_rank.insert(node_of_rank.end(), node_sizes[node], node);
  }
  std::vector<int64_t> by_rank(layout.ranks());
  const auto add = [&](const std::vector<int>& members, bool is_team, Used used) {
    std::vector<int> nodes = members;
    for (int& entry : nodes) entry = node_of_rank.at(entry);
    const Spread spread{std::ssize(members), most_on_one_node(nodes)};
    const int channels = settings.channels(is_team ? team_channels(spread.on_one_node) : kGroupChannels);
    const int64_t bytes = communicator_bytes(spread, channels, used, capability, settings);
    for (const int rank : members) by_rank.at(rank) += bytes;
  };
  for (int group = 0; group < layout.groups(); ++group) {
    std::vector<int> members(layout.group_sizes()[group]);
    std::iota(members.begin(), members.end(), static_cast<int>(layout.ranks_of(group).begin));
    add(members, false, {.gathers = true, .all_to_all = traffic.all_to_all_in_groups});
  }
  for (const Axis& axis : traffic.axes) {
    for (int rank = 0; rank < layout.ranks(); ++rank) {
      if (axis.place_of(rank) != 0) continue;
      std::vector<int> members(axis.size);
      for (int place = 0; place < axis.size; ++place) members[place] = axis.member(rank, place);
      add(members, false, {.all_to_all = true});
    }
  }
  for (const Team& team : traffic.teams) {
    add(team, true, {.gathers = traffic.coded_sums, .all_reduce = true, .all_to_all = traffic.coded_sums});
  }
  return std::ranges::max(by_rank);
}

}  // namespace weft
