#pragma once

#include <string>
#include <vector>

#include "check/hosts.hpp"
#include "check/links.hpp"

// From what was measured to what a user should change. Each piece of advice names one kind of fault once, however many
// hosts have it.
namespace weft {

using Advice = std::vector<std::string>;

// The links of one transport and reach.
struct LinkSet {
  std::string transport;  // "MPI" or "NCCL"
  Reach reach = Reach::inside_nodes;
  std::vector<Link> links;       // not empty
  bool carries_training = true;  // MPI does not, beside NCCL

  const Link& slowest() const;
};

std::string format_rate(double gbits);  // 941 Mbit/s, 12.4 Gbit/s

// "a and b" between nodes, "ranks 2 and 3 on a" inside one.
std::string ends_of(const Link& link, const std::vector<Host>& hosts);

Advice advise_on_hosts(const std::vector<Host>& hosts, bool on_gpus);
Advice advise_on_addresses(const std::vector<Host>& hosts);
Advice advise_on_links(const LinkSet& set, const std::vector<Host>& hosts);

}  // namespace weft
