#include "kernels/cuda/sizes.hpp"

namespace weft::cuda {

int to_int(int64_t value) {
  return checked_cast<int>(value);
}

dim3 extent(int64_t x, int64_t y) {
  return {checked_cast<unsigned>(x), checked_cast<unsigned>(y), 1};
}

LaunchShape pack_grid(int64_t rows, int64_t cols, int pack_size) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kWarp = 32;
  constexpr int64_t kMaxGridRows = 65535;
  const int64_t packs = ceil_div(cols, pack_size);
  const int64_t across = std::min(rows >= kThreads / kWarp ? kWarp : kThreads, packs);
  const int64_t down = std::min(kThreads / across, rows);
  return {extent(ceil_div(packs, across), std::min(ceil_div(rows, down), kMaxGridRows)), extent(across, down)};
}

void refuse_type(DType dtype) {
  throw Error("an op on floating-point numbers was given {}", name_of(dtype));
}

void refuse_head_size(int64_t head_dim) {
  throw Error("attention heads of {} elements are too large for this GPU. Use more heads.", head_dim);
}

}  // namespace weft::cuda
