#include "core/activity.hpp"
#include "core/log.hpp"
#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"

// Each thread computes its own rectangle of a product with single-threaded oneDNN, so threads meet only at the end.
namespace weft::cpu {
namespace {

// oneDNN packs both factors anew for every tile, so tiles are as large as a core's share of the last cache allows.
constexpr int64_t kTileSide = 1024;
constexpr int64_t kStagedDepth = 768;
constexpr int64_t kGrain = 16;  // floats in a cache line
constexpr int64_t kTileFloats = kTileSide * (kTileSide + kGrain);
constexpr int64_t kStagedFloats = (kTileSide + kGrain) * (kStagedDepth + kGrain);
constexpr int64_t kFewRows = 4;
constexpr int64_t kMultiplyAddsPerWork = 32;

// Batches of fixed shape have round token counts; packed sentences rarely do.
bool recurs(int64_t tokens) {
  return tokens % 128 == 0;
}

Tensor fp32_matrix(float* data, int64_t rows, int64_t cols) {
  return {reinterpret_cast<std::byte*>(data), DType::f32, rows, cols, cols};
}

// Rows that are an odd number of cache lines apart spread over all the sets of a cache.
Tensor padded_matrix(float* data, int64_t rows, int64_t cols) {
  return fp32_matrix(data, rows, round_up(cols, kGrain) | kGrain).col_range(0, cols);
}

// Calls body(part) on near-equal parts of `range`, none longer than `most`.
template <class Body>
void for_each_part(Range range, int64_t most, const Body& body) {
  const int64_t parts = ceil_div(range.size(), most);
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = cut(range.size(), parts, i, kGrain);
    body(Range{range.begin + part.begin, range.begin + part.end});
  }
}

// The rows and columns of a worker's rectangle. The squarest ones need the least packing.
std::pair<Range, Range> rectangle_of(Worker worker, int64_t rows, int64_t cols) {
  const auto perimeter = [&](int down) { return ceil_div(rows, down) + ceil_div(cols, worker.count / down); };
  int best = 1;
  for (int down = 2; down <= worker.count; ++down) {
    if (worker.count % down == 0 && perimeter(down) < perimeter(best)) best = down;
  }
  return {cut(rows, best, worker.index % best, kGrain), cut(cols, worker.count / best, worker.index / best, kGrain)};
}

// An fp32 copy of one block of a factor, which is kept while the same block is asked for. It lives for one op.
class Stage {
 public:
  explicit Stage(float* memory) : memory_(memory) {}

  Factor hold(const Factor& block) {
    const Tensor copy = padded_matrix(memory_, block.stored.rows, block.stored.cols);
    if (std::exchange(held_, block.stored.data) != block.stored.data) convert(copy, block.stored);
    return {copy, block.transposed};
  }

 private:
  float* memory_;
  const std::byte* held_ = nullptr;
};

// Computes tiles with fp32 products, whatever the factors' type.
class StagedMatmul {
 public:
  StagedMatmul(Matmul& matmul, float* scratch) : matmul_(matmul), left_(scratch), right_(scratch + kStagedFloats) {}

  void multiply(Tensor tile, const Product& product) {
    for_each_part({0, product.left.cols()}, kStagedDepth, [&](Range depth) {
      const Product part = product.block({0, tile.rows}, {0, tile.cols}, depth);
      matmul_.multiply(
          tile, {left_.hold(part.left), right_.hold(part.right), part.accumulate || depth.begin > 0, part.recurs});
    });
  }

 private:
  Matmul& matmul_;
  Stage left_;
  Stage right_;
};

// Without AVX-512, oneDNN does not pack the factors of a thin product. It then walks down the columns of a transposed
// one, and round strides make them collide in the cache.
bool collides(const Product& product) {
  const bool thin = std::min(product.left.rows(), product.right.cols()) < kTileSide / 2;
  return product.left.transposed && thin && product.left.stored.stride % (4 * kGrain) == 0 && !Matmul::has_avx512();
}

// Throws unless native bf16 agrees with the staged product, for factors with `gap` elements between their rows. Small
// whole numbers make every sum exact.
void check_native(Matmul& matmul, Product product, int64_t gap, float* scratch) {
  constexpr int64_t kRows = 35, kCols = 83, kDepth = 51, kSize = 2 * kCols * kCols;
  std::vector<float> numbers(kSize);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(mix32(i) % 17) - 8;
  std::vector<uint16_t> halves(kSize);
  const Tensor narrow{reinterpret_cast<std::byte*>(halves.data()), DType::bf16, 1, kSize, kSize};
  convert(narrow, fp32_matrix(numbers.data(), 1, kSize));

  const auto place = [&](Factor& factor, int64_t offset, int64_t rows, int64_t cols) {
    if (factor.transposed) std::swap(rows, cols);
    factor.stored = narrow.matrix(offset, rows, cols + gap).col_range(0, cols);
  };
  place(product.left, 0, kRows, kDepth);
  place(product.right, kSize / 2, kDepth, kCols);
  std::vector<float> native = numbers;
  std::vector<float> staged = numbers;
  StagedMatmul(matmul, scratch).multiply(fp32_matrix(staged.data(), kRows, kCols), product);
  if (matmul.multiply(fp32_matrix(native.data(), kRows, kCols), product) && native != staged) {
    throw Error("a test product is wrong");
  }
}

// The tile may be the result itself if that loses neither digits nor the residual.
bool can_hold_tiles(Tensor result, const Epilogue& epilogue) {
  return result.dtype == DType::f32 && epilogue.residual.data != result.data;
}

}  // namespace

int64_t CpuDevice::linear_scratch() {
  return kTileFloats + 2 * kStagedFloats;
}

bool CpuDevice::native_bf16_works() {
  if (!Matmul::has_bf16_instructions()) return false;
  team_.reserve(linear_scratch());
  try {
    team_.run(0, [&](Worker worker) {
      for (const bool fixed : {false, true}) {
        for (const Product& product : {Product{{{}, false}, {{}, true}, false, fixed},    // forward
                                       Product{{{}, false}, {{}, false}, false, fixed},   // input gradient
                                       Product{{{}, true}, {{}, false}, true, fixed}}) {  // weight gradient
          for (const int64_t gap : {0, 3}) check_native(matmuls_.front(), product, gap, worker.scratch);
        }
      }
    });
    return true;
  } catch (const std::exception& error) {
    log::warn(
        "bf16 products will run at fp32 speed, because oneDNN {} fails at them on this processor ({}). Try another "
        "version",
        Matmul::library_version(), error.what());
    return false;
  }
}

template <class Finish>
void CpuDevice::multiply(Tensor result, const Product& product, bool direct, const Finish& finish) {
  const DType dtype = product.left.stored.dtype;
  const bool unstaged = dtype == DType::f32 ? !collides(product) : dtype == DType::bf16 && native_bf16_;
  const bool decoding = result.rows <= kFewRows && product.right.transposed;
  const int64_t depth = product.left.cols();
  team_.reserve(linear_scratch());
  team_.run(result.size() * depth / kMultiplyAddsPerWork + product.right.stored.size(), [&](Worker worker) {
    Matmul& matmul = matmuls_[worker.index];
    StagedMatmul staged(matmul, worker.scratch + kTileFloats);
    const std::pair<Range, Range> mine = rectangle_of(worker, result.rows, result.cols);
    for_each_part(mine.first, kTileSide, [&](Range rows) {
      for_each_part(mine.second, kTileSide, [&](Range cols) {
        // oneDNN 2 gives its best kernels only matrices without gaps.
        const Tensor tile = direct ? result.row_range(rows.begin, rows.size()).col_range(cols.begin, cols.size())
                                   : (unstaged ? fp32_matrix : padded_matrix)(worker.scratch, rows.size(), cols.size());
        const Product block = product.block(rows, cols, {0, depth});
        if (decoding) {
          dot_rows(tile, block.left.stored, block.right.stored);
        } else if (!unstaged || !matmul.multiply(tile, block)) {
          staged.multiply(tile, block);
        }
        finish(Tile{tile, rows, cols});
        activity::tick();
      });
    });
  });
}

void CpuDevice::linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) {
  multiply(y, {{x}, {weights.matrix, true}, false, recurs(x.rows)}, can_hold_tiles(y, epilogue),
           [&](const Tile& tile) { finish_forward(y, tile, weights.bias, epilogue); });
}

void CpuDevice::linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) {
  multiply(dx, {{dy}, {matrix}, false, recurs(dy.rows)}, can_hold_tiles(dx, epilogue),
           [&](const Tile& tile) { finish_backward(dx, tile, epilogue); });
}

void CpuDevice::linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x) {
  multiply(gradients.matrix, {{dy, true}, {x}, !gradients.overwrite, recurs(dy.rows)}, true, [&](const Tile& tile) {
    if (gradients.bias.empty() || tile.cols.begin != 0) return;
    if (gradients.overwrite) std::fill_n(gradients.bias.as<float>() + tile.rows.begin, tile.rows.size(), 0.0F);
    add_column_sums(gradients.bias.col_range(tile.rows.begin, tile.rows.size()),
                    dy.col_range(tile.rows.begin, tile.rows.size()));
  });
}

}  // namespace weft::cpu
