#include "shard/host_access.hpp"

#include "core/activity.hpp"
#include "kernels/half.hpp"

namespace weft {

HostAccess::HostAccess(const Slicing& slicing, Device& device, Arena& arena)
    : slicing_(slicing),
      device_(device),
      buffer_(
          arena.take(Use::scratch, DType::f32, 1, std::min<int64_t>(slicing.local_size(), 1 << 18), Memory::pinned)) {}

void HostAccess::for_each_run(Range range, const std::function<void(Range, std::span<float>)>& visit) const {
  for (const Range run : split_range(range, buffer_.size())) {
    visit(run, std::span(buffer_.as<float>(), run.size()));
    activity::tick();
  }
}

void HostAccess::read(ConstTensor local, const Visit& visit) const {
  std::vector<uint16_t> halves(local.dtype == DType::bf16 ? buffer_.size() : 0);
  for (const Piece& piece : slicing_.pieces()) {
    for_each_run(piece.local, [&](Range run, std::span<float> values) {
      device_.download(halves.empty() ? static_cast<void*>(values.data()) : halves.data(), local.flat(run));
      device_.synchronize();
      if (!halves.empty())
        std::ranges::transform(std::span(halves).first(values.size()), values.begin(), bf16_to_float);
      visit(values, piece.parameter, piece.first + run.begin - piece.local.begin);
    });
  }
}

void HostAccess::write(Tensor local, const Visit& visit) const {
  std::vector<uint16_t> halves(local.dtype != DType::f32 ? buffer_.size() : 0);
  device_.zero(local);
  for (const Piece& piece : slicing_.pieces()) {
    for_each_run(piece.local, [&](Range run, std::span<float> values) {
      visit(values, piece.parameter, piece.first + run.begin - piece.local.begin);
      if (local.dtype == DType::bf16) std::ranges::transform(values, halves.begin(), float_to_bf16);
      if (local.dtype == DType::f16) std::ranges::transform(values, halves.begin(), float_to_f16);
      device_.upload(local.flat(run), halves.empty() ? static_cast<void*>(values.data()) : halves.data());
      device_.synchronize();
    });
  }
}

// A segment fits the buffer in one run on all its owners, or is cut at the same full buffer size on all of them.
void HostAccess::broadcast(Tensor local, const Mesh& mesh, int source) const {
  if (mesh.layout().groups() == 1) return;
  const std::vector<Communicator> teams = mesh.open_teams(slicing_.teams());
  if (mesh.group() != source) device_.zero(local);  // for the padding that no segment covers
  for (int unit = 0; unit < slicing_.units(); ++unit) {
    for (const OwnSegment& segment : slicing_.segments(unit)) {
      for_each_run(segment.local, [&](Range run, std::span<float> values) {
        if (mesh.group() == source) device_.download(values.data(), local.flat(run));
        device_.synchronize();
        teams[segment.team].broadcast(std::as_writable_bytes(values).first(local.flat(run).bytes()), source);
        if (mesh.group() != source) device_.upload(local.flat(run), values.data());
      });
    }
  }
  device_.synchronize();
}

}  // namespace weft
