#include "comm/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace weft {
namespace {

// Containers and virtual machines give these the same address on every host.
bool is_local_bridge(const Interface& interface) {
  constexpr std::array prefixes{"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return interface.name.starts_with(prefix); });
}

}  // namespace

std::vector<Interface> network_interfaces() {
  std::vector<Interface> found;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) == 0 || (entry->ifa_flags & IFF_LOOPBACK) != 0) continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr, text.data(), text.size());
    found.push_back({entry->ifa_name, text.data()});
  }
  freeifaddrs(first);
  return found;
}

std::string how_to_exclude(const std::vector<std::string>& names) {
  return fmt::format(
      "Give mpirun --mca btl_tcp_if_exclude lo,{0}, or set OMPI_MCA_btl_tcp_if_exclude to that; with GPUs, also set "
      "NCCL_SOCKET_IFNAME=^lo,{0}.",
      join(names, ","));
}

std::string advice_on_no_contact(const std::vector<Interface>& interfaces) {
  std::vector<std::string> bridges;
  std::vector<std::string> all;
  for (const Interface& interface : interfaces) {
    if (is_local_bridge(interface)) bridges.push_back(interface.name);
    all.push_back(fmt::format("{} ({})", interface.name, interface.address));
  }
  if (!bridges.empty()) {
    return fmt::format("MPI hangs if another host has the same address as {} here. {}", join(bridges, " or "),
                       how_to_exclude(bridges));
  }
  return fmt::format(
      "Let the hosts reach each other on all TCP ports, and name their common network with mpirun --mca "
      "btl_tcp_if_include NAME. This host has {}.",
      all.empty() ? "only loopback" : join(all, ", "));
}

}  // namespace weft
