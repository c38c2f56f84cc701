#include "shard/sharded_muon.hpp"

#include "core/hash.hpp"
#include "core/log.hpp"
#include "kernels/exact_sum.hpp"
#include "shard/offload.hpp"

namespace weft {

RoundingKey rounding_key(const Parameter& parameter, int64_t update) {
  return {static_cast<uint32_t>(hash_bytes(parameter.name, update))};
}

ShardedMuon::ShardedMuon(std::vector<const Parameter*> matrices, const Slicing& slicing, const Backend& backend,
                         Arena& arena)
    : rounds_(std::move(matrices), slicing), slicing_(slicing), backend_(backend) {
  const auto take = [&](int64_t size) { return arena.take(Use::optimizer, DType::bf16, 1, size); };
  buffers_ = {.matrix = take(rounds_.largest_matrix()),
              .spare = take(std::max(rounds_.largest_matrix(), rounds_.room_for_pieces())),
              .gram = take(rounds_.largest_gram()),
              .polynomial = take(rounds_.largest_gram()),
              .sum = arena.take(Use::optimizer, DType::i64, 1, ExactSum::kLimbs)};
  staged_ = backend.offloads() ? take_streamed(arena, backend, Use::optimizer, DType::bf16, rounds_.room_for_pieces())
                               : buffers_.spare;
}

void ShardedMuon::agree_on_matmuls(const Mesh& mesh) {
  if (mesh.layout().groups() == 1) return;
  const World& world = mesh.world();
  const DeviceInfo& device = backend_.device->info();
  const std::string first = world.all().broadcast(device.matmuls, 0);
  if (!world.all().any(device.matmuls != first)) return;
  world.together([&] {
    if (device.is_host || device.matmuls == first) return;
    throw InputError(
        "--optimizer muon would let the replicas drift apart, since {} has {} and {} has {}. Use GPUs of one kind, "
        "--shard-size world, or --optimizer adam.",
        world.name_of(0), first, world.name_of(world.rank()), device.matmuls);
  });
  portable_ = true;
  log::info("the processors differ, so Muon uses no bf16 instructions, which keeps the replicas equal");
}

void ShardedMuon::step(const OptimizerOptions& options, const OptimizerStep& update, const TrainedArrays& arrays,
                       const ShardedGradients& gradients) {
  Device& owner = backend_.state_device();
  const auto step_from = [&](const OwnPiece& piece, int64_t offset) {
    MuonStep settings = muon_step(options, update, piece.matrix->shape[0], piece.matrix->shape[1]);
    settings.rounding = rounding_key(*piece.matrix, update.number).from(piece.first + offset);
    settings.checksums = {arrays.checksums, piece.local.begin + offset};
    return settings;
  };
  backend_.device->expect_collectives(false);  // none runs, and groups of any size must round alike
  for (int64_t round = 0; round < rounds_.count(); ++round) {
    const std::vector<OwnPiece> pieces = own_pieces(round);
    for (const OwnPiece& piece : pieces) {
      if (piece.local.empty()) continue;
      gradients.for_each_range(piece.local, [&](Range range, ConstTensor gradient) {
        const int64_t offset = range.begin - piece.local.begin;
        owner.muon_direction(staged_.matrix(piece.staged.begin + offset, 1, range.size()),
                             arrays.first_moment.flat(range), gradient, step_from(piece, offset));
      });
    }
    orthogonalize_round(pieces);
    for (const OwnPiece& piece : pieces) {
      if (piece.local.empty()) continue;
      owner.muon_update(arrays.weights.flat(piece.local), arrays.working(piece.local), staged_.flat(piece.staged),
                        step_from(piece, 0));
    }
  }
  backend_.device->expect_collectives(true);
}

// One for each of the round's matrices, and perhaps empty.
std::vector<ShardedMuon::OwnPiece> ShardedMuon::own_pieces(int64_t round) const {
  std::vector<OwnPiece> pieces;
  int64_t staged = 0;
  for (const Parameter* matrix : rounds_.matrices(round)) {
    const Range held = rounds_.held(*matrix, slicing_.place_in_group());
    const int64_t in_slice = matrix->elements.begin + held.begin - slicing_.slice(matrix->unit).begin;
    const int64_t local = slicing_.local(matrix->unit).begin + in_slice;
    pieces.push_back({matrix, held.begin, {local, local + held.size()}, {staged, staged + held.size()}});
    staged += MuonRounds::room_for(held);
  }
  return pieces;
}

// In place, on the staged pieces.
void ShardedMuon::orthogonalize_round(const std::vector<OwnPiece>& pieces) {
  Device& device = *backend_.device;
  Collectives& group = *backend_.collectives;
  const int me = slicing_.place_in_group();
  const Parameter* taken = me < std::ssize(pieces) ? pieces[me].matrix : nullptr;
  std::vector<Tensor> own(slicing_.group_size());    // by the rank that takes the matrix
  std::vector<Tensor> parts(slicing_.group_size());  // of the taken one, by the rank that holds them
  for (int64_t rank = 0; rank < slicing_.group_size(); ++rank) {
    if (rank < std::ssize(pieces)) own[rank] = buffers_.spare.flat(pieces[rank].staged);
    if (taken != nullptr) parts[rank] = buffers_.matrix.flat(rounds_.held(*taken, rank));
  }
  const Tensor all_own = buffers_.spare.flat({0, pieces.back().staged.end});

  if (backend_.offloads() && !all_own.empty()) device.upload(all_own, staged_.data);
  group.wait(group.uneven_all_to_all(parts, own));
  if (taken != nullptr) orthogonalize(device, buffers_, taken->shape[0], taken->shape[1], portable_);
  group.wait(group.uneven_all_to_all(own, parts));
  if (!backend_.offloads() || all_own.empty()) return;
  device.download(staged_.data, all_own);
  device.synchronize();
}

}  // namespace weft
