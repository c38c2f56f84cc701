#pragma once

#include <span>

#include "comm/mesh.hpp"
#include "shard/sharded_model.hpp"

// The checksum of an array of parameters is the sum, modulo 2^64, of a hash of each element's name, index and bits. Any
// split of the elements gives the same value. That of the weights is `weights_hash`.
namespace weft {

uint64_t checksum(std::span<const float> values, const Parameter& parameter, int64_t first);

bool all_finite(std::span<const float> values);

// This rank's term of `weights_hash`.
uint64_t weights_checksum(const ShardedModel& model);

// Collective. Both throw a SharedError if the replicas' weights differ.
uint64_t weights_hash(uint64_t own_term, const Mesh& mesh);
uint64_t weights_hash(const ShardedModel& model, const Mesh& mesh);

}  // namespace weft
