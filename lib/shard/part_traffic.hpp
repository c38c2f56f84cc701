#pragma once

#include "comm/collectives.hpp"
#include "shard/slicing.hpp"

// The gather and the reduce-scatter of a unit of which each rank computes with one part: see Unit::parts. Such a unit
// is sliced like any other, so a slice may lie across two parts. Each piece goes straight to the rank that needs it.
namespace weft {

// Collective. part = this rank's part of the unit, from the ranks whose slices it lies in.
Ticket gather_part(Collectives& group, const Slicing& slicing, int unit, Tensor part, Tensor slice);

// Collective. terms[Slicing::holders(), the slice's size] = what each rank that has computed with an element of this
// rank's slice has in `part` for it. The slice's padding is not written.
Ticket scatter_part(Collectives& group, const Slicing& slicing, int unit, Tensor terms, Tensor part);

// Flat fp32 slice = the sum of those terms, with zeros for padding.
void add_up_terms(Ops& ops, const Slicing& slicing, int unit, Tensor slice, ConstTensor terms);

}  // namespace weft
