#pragma once

#include <vector>

#include "comm/axis.hpp"
#include "comm/layout.hpp"

// What NCCL takes of a GPU, as read in its source from 2.25 to 2.30. Pure arithmetic that every build has, so that a
// run can be planned for GPUs that are not there.
namespace weft {

// The most channels that Weft lets a communicator have. Each holds a multiprocessor while a collective runs, and has
// buffers of its own for each peer.
inline constexpr int kGroupChannels = 16;

// Given the node of each member of a communicator.
int most_on_one_node(const std::vector<int>& nodes);

// For a team of which at most `on_one_node` ranks share a node. One network adapter needs fewer than NVLink.
constexpr int team_channels(int on_one_node) {
  return on_one_node > 1 ? kGroupChannels : 8;
}

// NCCL's variables that change its sizes. They override what Weft asks for.
struct NcclSettings {
  static NcclSettings from_environment();

  // The most channels of a communicator for which Weft asks at most `asked`.
  int channels(int asked) const;

  int max_ctas = 0;                // NCCL_MAX_CTAS, or 0
  int min_channels = 0;            // NCCL_MIN_NCHANNELS
  int max_channels = 64;           // NCCL_MAX_NCHANNELS
  int64_t buffer_bytes = 4 << 20;  // NCCL_BUFFSIZE
  bool peer_to_peer = true;        // not NCCL_P2P_DISABLE
  bool nvls = true;                // NCCL_NVLS_ENABLE
};

// What a run asks of NCCL, beyond all-gather and reduce-scatter in each group.
struct NcclTraffic {
  std::vector<Team> teams;  // of all ranks; each runs all-reduce
  bool all_to_all_in_groups = false;
  bool coded_sums = false;
  std::vector<Axis> axes{};  // each runs all-to-all
};

// An upper bound on the GPU memory of NCCL's buffers, for the rank that has the most. NCCL takes them at the first
// collective that needs them, and keeps them.
int64_t nccl_buffer_bytes(const Layout& layout, const std::vector<int>& node_sizes, const NcclTraffic& traffic,
                          int capability, const NcclSettings& settings);

}  // namespace weft
