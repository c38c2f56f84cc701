#include "checkpoint/flat_runs.hpp"

#include <exception>
#include <vector>

#include "core/activity.hpp"
#include "core/hash.hpp"

namespace weft {
namespace {

constexpr int64_t kRunSize = 1 << 19;

}  // namespace

int64_t flat_size(const Slicing& slicing) {
  return slicing.local_size() * slicing.group_size();
}

void for_each_flat_run(const Slicing& slicing, DType dtype, const RunVisit& visit) {
  std::vector<std::byte> buffer(std::min(kRunSize, slicing.local_size()) * size_of(dtype));
  int64_t unit_start = 0;
  for (int unit = 0; unit < slicing.units(); unit_start += slicing.padded_size(unit++)) {
    const int64_t shift = unit_start + slicing.slice(unit).begin - slicing.local(unit).begin;
    for (int segment = 0; segment < slicing.segments(); ++segment) {
      const Range whole = slicing.local_segment(unit, segment);
      for (int64_t first = whole.begin; first < whole.end; first += kRunSize) {
        const Range local = whole.intersect({first, first + kRunSize});
        visit({local, first + shift, segment}, std::span(buffer).first(local.size() * size_of(dtype)));
        activity::tick();
      }
    }
  }
}

uint64_t flat_checksum(const FlatRun& run, std::span<const std::byte> bytes) {
  const int64_t blocks = run.local.size() / kUnitAlignment;
  const size_t block_bytes = bytes.size() / blocks;
  uint64_t sum = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const std::string_view text(reinterpret_cast<const char*>(&bytes[block * block_bytes]), block_bytes);
    sum += hash_bytes(text, run.first / kUnitAlignment + block);
  }
  return sum;
}

void relay(const Relay& route, const Slicing& slicing, DType dtype, const Mesh& mesh) {
  const bool sends = mesh.group() == route.from;
  const bool receives = mesh.group() == route.to;
  if (!sends && !receives) return;
  std::exception_ptr failure;
  for_each_flat_run(slicing, dtype, [&](const FlatRun& run, std::span<std::byte> bytes) {
    const auto attempt = [&](const RunVisit& visit) {
      try {
        if (!failure) visit(run, bytes);
      } catch (const Error&) {
        failure = std::current_exception();
      }
    };
    const Communicator& replicas = mesh.segments()[run.segment].replicas;
    if (sends) attempt(route.fill);
    if (!receives) replicas.send(bytes, route.to);
    if (!sends) replicas.receive(bytes, route.from);
    if (receives) attempt(route.take);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weft
