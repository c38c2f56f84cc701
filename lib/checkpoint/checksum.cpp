#include "checkpoint/checksum.hpp"

#include <bit>

#include "core/hash.hpp"

namespace weft {

uint64_t checksum(std::span<const float> values, const Parameter& parameter, int64_t first) {
  constexpr uint64_t step = 0x9E3779B97F4A7C15ULL;
  uint64_t key = hash_bytes(parameter.name) + static_cast<uint64_t>(first) * step;
  uint64_t sum = 0;
  for (const float value : values) {
    sum += mix64(key ^ std::bit_cast<uint32_t>(value));
    key += step;
  }
  return sum;
}

// Only an exponent of all ones carries into the sign's place.
bool all_finite(std::span<const float> values) {
  uint32_t carries = 0;
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7F800000) + 0x00800000;
  return carries >> 31 == 0;
}

uint64_t weights_checksum(const ShardedModel& model) {
  uint64_t hash = 0;
  model.host.read(model.weights.master(), [&](std::span<float> values, int64_t parameter, int64_t first) {
    hash += checksum(values, model.parameters()[parameter], first);
  });
  return hash;
}

uint64_t weights_hash(const ShardedModel& model, const Mesh& mesh) {
  return weights_hash(weights_checksum(model), mesh);
}

uint64_t weights_hash(uint64_t own_term, const Mesh& mesh) {
  const uint64_t hash = mesh.shard().reduced(own_term, Communicator::Op::sum);
  uint64_t first_group = hash;
  mesh.world().all().broadcast(std::as_writable_bytes(std::span(&first_group, 1)), 0);
  mesh.world().together([&] {
    if (hash == first_group) return;
    throw Error(
        "the replicas have drifted apart: the weights of group {} have the hash {:016x}, and those of group 0 "
        "have {:016x}. Check that all hosts read the same files, and test this host's memory and processors.",
        mesh.group(), hash, first_group);
  });
  return hash;
}

}  // namespace weft
