#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/threads.cuh"

namespace weft::cuda {
namespace {

// A Lookup as kernels see it.
template <class T>
struct Table {
  explicit Table(const Lookup& lookup)
      : rows(lookup.table),
        fp32_rows(lookup.table.dtype == DType::f32 ? lookup.table : ConstTensor{}),
        ids(lookup.ids.as<int32_t>()),
        scale(lookup.scale) {}

  template <int N>
  __device__ __forceinline__ void add_to(Floats<N>& sum, int64_t token, int64_t col, int count) const {
    if (!rows) return;
    const int64_t id = ids[token];
    const Floats<N> values = fp32_rows ? load<N>(fp32_rows.at(id, col), count) : load<N>(rows.at(id, col), count);
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] = fmaf(values[i], scale, sum[i]);
  }

  Matrix<const T> rows;
  Matrix<const float> fp32_rows;
  const int32_t* ids;
  float scale;
};

template <class T>
__global__ void look_up(Matrix<T> y, Table<T> tokens, Table<T> positions, DropoutMask dropout, int64_t rows,
                        int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    Floats<N> sum{};
    tokens.add_to(sum, row, col, count);
    positions.add_to(sum, row, col, count);
    dropout.apply(sum, row, col);
    store(y.at(row, col), count, sum);
  });
}

struct SortedIds {
  __device__ int32_t at(int64_t place) const { return ids[order[place]]; }

  const int32_t* ids;
  const int32_t* order;
  int64_t count;
};

// The threads at the first place of a run of equal ids add up the whole run, so each row has one writer. A frequent
// token makes a long run, whose time is all latency: hence several rows in flight.
template <class T>
__global__ void scatter_rows(Matrix<float> gradient, Matrix<const T> dy, SortedIds sorted, float scale,
                             int32_t skipped_id, int64_t cols) {
  constexpr int N = kPackSize<T>;
  constexpr int kRowsInFlight = 8;
  for_each_pack<N>(sorted.count, cols, [&](int64_t first, int64_t col, int count) {
    const int32_t id = sorted.at(first);
    if (id == skipped_id || (first > 0 && sorted.at(first - 1) == id)) return;

    Floats<N> sum{};
    for (int64_t place = first;; place += kRowsInFlight) {
      int32_t rows[kRowsInFlight];  // -1 beyond the run
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const bool inside = place + r < sorted.count;
        const int32_t row = sorted.order[inside ? place + r : first];
        rows[r] = sorted.ids[row] == id && inside ? row : -1;
      }
      Pack<T> packs[kRowsInFlight];
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        packs[r] = rows[r] >= 0 ? load_pack<N>(dy.at(rows[r], col), count) : Pack<T>{};
      }
#pragma unroll
      for (const Pack<T>& pack : packs) {
        const Floats<N> values = widen(pack);
#pragma unroll
        for (int i = 0; i < N; ++i) sum[i] += values[i];
      }
      if (rows[kRowsInFlight - 1] < 0) break;
    }

    Floats<N> total = load<N>(gradient.at(id, col), count);
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] = fmaf(sum[i], scale, total[i]);
    store(gradient.at(id, col), count, total);
  });
}

// As large as the most of a table that so many ids can name.
ConstTensor rows_named(ConstTensor table, int64_t ids) {
  return table.first_rows(std::min(table.rows, ids));
}

}  // namespace

void CudaDevice::embed(Tensor y, const Lookup& tokens, const Lookup& positions, const Dropout& dropout) {
  with_float_type(y.dtype, [&]<class T>(T) {
    launch(look_up<T>, pack_grid(y.rows, y.cols, kPackSize<T>),
           {stream(), {rows_named(tokens.table, y.rows), rows_named(positions.table, y.rows)}, {y}}, Matrix<T>(y),
           Table<T>(tokens), Table<T>(positions), DropoutMask(dropout), y.rows, y.cols);
  });
}

void CudaDevice::embed_backward(Tensor gradient, ConstTensor dy, const Scatter& scatter) {
  const SortedIds sorted{scatter.ids.as<int32_t>(), scatter.order.as<int32_t>(), dy.rows};
  const ConstTensor named = rows_named(gradient, dy.rows);
  with_float_type(dy.dtype, [&]<class T>(T) {
    launch(scatter_rows<T>, pack_grid(dy.rows, dy.cols, kPackSize<T>), {stream(), {dy, named}, {named}},
           Matrix<float>(gradient), Matrix<const T>(dy), sorted, scatter.scale, scatter.skipped_id, dy.cols);
  });
}

}  // namespace weft::cuda
