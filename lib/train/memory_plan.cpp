#include "train/memory_plan.hpp"

#include "core/log.hpp"
#include "core/resources.hpp"
#include "core/text.hpp"

namespace weft {

using Op = Communicator::Op;

int64_t plan_memory(const Arena& counted, const Device& device, const World& world) {
  const bool is_host = device.info().is_host;
  const int64_t on_host = resident_bytes() + counted.host_bytes() + (is_host ? counted.device_bytes() : 0);
  const int64_t peak = is_host ? on_host : counted.device_bytes();
  const int64_t most = world.all().reduced(peak, Op::max);

  std::vector<std::string> parts;
  for (int index = 0; index < kUseCount; ++index) {
    const auto use = static_cast<Use>(index);
    if (counted.bytes(use) > 0) parts.push_back(fmt::format("{} {}", name_of(use), format_bytes(counted.bytes(use))));
  }
  if (is_host) parts.push_back(fmt::format("program {}", format_bytes(peak - counted.device_bytes())));
  const auto fullest =
      static_cast<int>(world.all().reduced(int64_t{peak == most ? world.rank() : world.size()}, Op::min));
  log::info("memory per rank: {} ({})", format_bytes(most), world.all().broadcast(join(parts, ", "), fullest));

  const int64_t on_node = world.node().reduced(on_host, Op::sum);
  world.together([&] {
    if (on_node <= memory_limit()) return;
    throw InputError(
        "the ranks on {} need {} of memory, and it has {}. Use more nodes with --shard-size world, "
        "--checkpoint-activations, smaller micro-batches, or a smaller model.",
        world.host_of(world.rank()), format_bytes(on_node), format_bytes(memory_limit()));
  });
  return most;
}

int64_t peak_memory(const Arena& arena, const Device& device, const World& world) {
  return world.all().reduced(device.info().is_host ? peak_resident_bytes() : arena.device_bytes(), Op::max);
}

}  // namespace weft
