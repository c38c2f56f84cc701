#include "shard/part_traffic.hpp"

namespace weft {
namespace {

// Of a buffer that holds the range `held` of a unit, what also lies in `other`.
Tensor overlap(Tensor buffer, Range held, Range other) {
  const Range both = held.intersect(other);
  return both.empty() ? Tensor{} : buffer.flat({both.begin - held.begin, both.end - held.begin});
}

// By peer: what of this rank's part lies in the peer's slice.
std::vector<Tensor> pieces_of_part(const Slicing& slicing, int unit, Tensor part) {
  const int64_t size = slicing.slice(unit).size();
  std::vector<Tensor> pieces(slicing.group_size());
  for (int peer = 0; peer < slicing.group_size(); ++peer)
    pieces[peer] = overlap(part, slicing.part(unit), {peer * size, (peer + 1) * size});
  return pieces;
}

// By peer: what of this rank's slice lies in the peer's part. `slices` has one row for all, or one for each holder.
std::vector<Tensor> pieces_of_slice(const Slicing& slicing, int unit, Tensor slices) {
  std::vector<Tensor> pieces(slicing.group_size());
  for (int peer = 0; peer < slicing.group_size(); ++peer) {
    const Tensor row = slices.row_range(peer / slicing.parts(unit) % slices.rows, 1);
    pieces[peer] = overlap(row, slicing.slice(unit), slicing.part(unit, peer));
  }
  return pieces;
}

}  // namespace

Ticket gather_part(Collectives& group, const Slicing& slicing, int unit, Tensor part, Tensor slice) {
  return group.uneven_all_to_all(pieces_of_part(slicing, unit, part), pieces_of_slice(slicing, unit, slice));
}

Ticket scatter_part(Collectives& group, const Slicing& slicing, int unit, Tensor terms, Tensor part) {
  return group.uneven_all_to_all(pieces_of_slice(slicing, unit, terms), pieces_of_part(slicing, unit, part));
}

void add_up_terms(Ops& ops, const Slicing& slicing, int unit, Tensor slice, ConstTensor terms) {
  const int64_t filled = slicing.slice(unit).intersect({0, slicing.part(unit).size() * slicing.parts(unit)}).size();
  if (filled < slice.size()) ops.zero(slice.flat({filled, slice.size()}));
  if (filled == 0) return;
  const auto term = [&](int64_t holder) { return terms.row_range(holder, 1).flat({0, filled}); };
  ops.copy(slice.flat({0, filled}), term(0));
  for (int64_t holder = 1; holder < terms.rows; ++holder) ops.add(slice.flat({0, filled}), term(holder));
}

}  // namespace weft
