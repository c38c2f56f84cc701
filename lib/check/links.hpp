#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/exchange.hpp"
#include "comm/world.hpp"

namespace weft {

enum class Reach { inside_nodes, between_nodes };

struct Link {
  int from = 0;  // ranks
  int to = 0;
  double latency = 0;  // seconds
  double gbits = 0;    // Gbit/s each way, with both ways busy
};

// The links to measure, given each rank's node, in at most three rounds within which no rank has two. Inside a node
// every rank gets a neighbour. Between nodes the first ranks form a ring, so a slow host shows as two slow links.
std::vector<std::vector<Link>> plan_rounds(const std::vector<int>& nodes, Reach reach);

using OpenExchange = std::function<std::unique_ptr<PairExchange>(const Communicator& pair, const Link& link)>;

// Collective. All ranks get all links. A round takes about two seconds at most, whatever the links' rate.
std::vector<Link> measure_links(const World& world, Reach reach, const OpenExchange& open);

}  // namespace weft
