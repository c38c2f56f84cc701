#pragma once

#include <string>
#include <vector>

namespace weft {

struct Interface {
  std::string name;
  std::string address;  // IPv4, dotted
};

// This host's network interfaces that are up, loopback aside. Open MPI's TCP transport tries them all.
std::vector<Interface> network_interfaces();

// The flags that keep MPI and NCCL off these interfaces.
std::string how_to_exclude(const std::vector<std::string>& names);

// The likely cause and its cure, for a host with these interfaces whose first messages do not arrive.
std::string advice_on_no_contact(const std::vector<Interface>& interfaces);

}  // namespace weft
