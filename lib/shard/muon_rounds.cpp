#include "shard/muon_rounds.hpp"

#include <algorithm>
#include <functional>

#include "optim/newton_schulz.hpp"

namespace weft {
namespace {

double flops_of(const Parameter* matrix) {
  return newton_schulz_flops(matrix->shape[0], matrix->shape[1]);
}

}  // namespace

MuonRounds::MuonRounds(std::vector<const Parameter*> all, const Slicing& slicing)
    : matrices_(std::move(all)), slicing_(slicing) {
  std::ranges::stable_sort(matrices_, std::greater{}, flops_of);
  for (int64_t round = 0; round < count(); ++round) measure(matrices(round));
}

std::span<const Parameter* const> MuonRounds::matrices(int64_t round) const {
  const int64_t first = round * slicing_.group_size();
  return std::span(matrices_).subspan(first, std::min(slicing_.group_size(), std::ssize(matrices_) - first));
}

Range MuonRounds::held(const Parameter& matrix, int64_t rank) const {
  const int64_t size = slicing_.slice(matrix.unit).size();
  const int64_t begin = rank * size - matrix.elements.begin;
  const Range piece = Range{begin, begin + size}.intersect({0, matrix.elements.size()});
  return piece.empty() ? Range{} : piece;
}

void MuonRounds::measure(std::span<const Parameter* const> round) {
  constexpr double kThereAndBack = 2 * size_of(DType::bf16);
  std::vector<int64_t> room(slicing_.group_size());
  std::vector<int64_t> sent(room.size());
  int64_t most_received = 0;
  for (int64_t taker = 0; taker < std::ssize(round); ++taker) {
    const Parameter& matrix = *round[taker];
    const int64_t side = std::ranges::min(matrix.shape);
    largest_matrix_ = std::max(largest_matrix_, room_for(matrix.elements));
    largest_gram_ = std::max(largest_gram_, side * side);
    const int64_t slice = slicing_.slice(matrix.unit).size();
    for (int64_t rank = matrix.elements.begin / slice; rank * slice < matrix.elements.end; ++rank) {
      room[rank] += room_for(held(matrix, rank));
      if (rank != taker) sent[rank] += held(matrix, rank).size();
    }
    const int64_t received = matrix.elements.size() - held(matrix, taker).size();
    most_received = std::max(most_received, received);
    cost_.bytes += kThereAndBack * static_cast<double>(received);
  }
  room_for_pieces_ = std::max(room_for_pieces_, std::ranges::max(room));
  cost_.flops += flops_of(round.front());
  cost_.busiest_bytes += kThereAndBack * static_cast<double>(std::max(most_received, std::ranges::max(sent)));
  cost_.offloaded_bytes += kThereAndBack * static_cast<double>(std::ranges::max(room));
}

}  // namespace weft
