#include "check/hosts.hpp"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "core/resources.hpp"
#include "core/text.hpp"
#include "kernels/gpu.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

// Collective over the node.
int count_gpus(const Communicator& node) {
  std::string mine;
  for (const Gpu& gpu : probe_gpus().gpus) mine += gpu.uuid + '\n';
  const std::vector<std::string> seen = split(join(node.all_gather(mine), ""), '\n');
  std::set<std::string> distinct(seen.begin(), seen.end());
  distinct.erase("");
  return static_cast<int>(distinct.size());
}

// Words between spaces, which no name of an interface or adapter has.
std::string encode(const Host& host) {
  std::string text = fmt::format("{} {} {} {} {} {} {}", host.cores.bound, host.cores.present, host.threads, host.gpus,
                                 host.memory_bytes, host.interfaces.size(), host.rdma.size());
  for (const Interface& interface : host.interfaces) text += fmt::format(" {} {}", interface.name, interface.address);
  for (const RdmaPort& port : host.rdma) text += fmt::format(" {} {:d} {}", port.name, port.active, port.gbits);
  return text;
}

Host decode(const std::string& text) {
  std::istringstream words(text);
  Host host;
  size_t interfaces = 0;
  size_t ports = 0;
  words >> host.cores.bound >> host.cores.present >> host.threads >> host.gpus >> host.memory_bytes;
  words >> interfaces >> ports;
  host.interfaces.resize(interfaces);
  host.rdma.resize(ports);
  for (Interface& interface : host.interfaces) words >> interface.name >> interface.address;
  for (RdmaPort& port : host.rdma) words >> port.name >> port.active >> port.gbits;
  return host;
}

}  // namespace

std::vector<RdmaPort> rdma_ports(const Path& sysfs) {
  std::vector<RdmaPort> ports;
  std::error_code absent;
  for (const fs::directory_entry& adapter : fs::directory_iterator(sysfs, absent)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(adapter.path() / "ports", absent)) {
      RdmaPort& port = ports.emplace_back();
      port.name = fmt::format("{}:{}", adapter.path().filename().string(), entry.path().filename().string());
      int state = 0;
      std::ifstream(entry.path() / "state") >> state;      // "4: ACTIVE"
      std::ifstream(entry.path() / "rate") >> port.gbits;  // "100 Gb/sec (4X EDR)"
      port.active = state == 4;
    }
  }
  std::ranges::sort(ports, {}, &RdmaPort::name);
  return ports;
}

std::vector<Host> survey_hosts(const World& world, int threads) {
  Host mine{.cores = core_use(world),
            .threads = static_cast<int>(world.node().reduced(int64_t{threads}, Communicator::Op::sum)),
            .gpus = count_gpus(world.node())};
  const bool speaks = world.node().rank() == 0;
  if (speaks) {
    mine.memory_bytes = memory_limit();
    mine.interfaces = network_interfaces();
    mine.rdma = rdma_ports("/sys/class/infiniband");
  }
  const std::vector<std::string> texts = world.all().all_gather(speaks ? encode(mine) : std::string());
  std::vector<Host> hosts(world.node_count());
  for (int rank = 0; rank < world.size(); ++rank) {
    Host& host = hosts[world.nodes()[rank]];
    if (!texts[rank].empty()) host = decode(texts[rank]);
    host.name = world.host_of(rank);
    host.ranks.push_back(rank);
  }
  return hosts;
}

}  // namespace weft
