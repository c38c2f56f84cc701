#pragma once

#include <vector>

#include "model/pass.hpp"

namespace weft {

// The keys and values that one kind of attention has seen while decoding, for all layers.
class KeyValueCache {
 public:
  KeyValueCache() = default;

  // Only a cache that `reorders` takes an edit that keeps some rows.
  KeyValueCache(const TokenBuffers& rows, int64_t width, int64_t layers, bool reorders) {
    for (int64_t layer = 0; layer < layers; ++layer) layers_.push_back(rows.take(width));
    if (reorders) spare_ = rows.take(width);
  }

  // Returns all that the layer then has. There may be no `fresh` rows.
  ConstTensor update(Ops& ops, int64_t layer, const CacheEdit& edit, ConstTensor fresh) {
    Tensor& rows = layers_.at(layer);
    if (edit.held + fresh.rows > rows.rows) throw Error("the key/value cache is full");
    if (!fresh.empty()) ops.copy(rows.row_range(edit.held, fresh.rows), fresh);
    const Tensor all = rows.first_rows(edit.held + fresh.rows);
    if (edit.kept.empty()) return all;
    ops.embed(spare_.first_rows(edit.kept.size()), {all, edit.kept}, {}, {});
    std::swap(rows, spare_);
    return rows.first_rows(edit.kept.size());
  }

 private:
  std::vector<Tensor> layers_;
  Tensor spare_;
};

}  // namespace weft
