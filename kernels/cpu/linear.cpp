#include <utility>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/packed_matmul.hpp"

// Each thread computes its own rectangle of a matmul, so threads meet only at the end. oneDNN has the only
// kernels for AMX. All else takes Weft's own matmuls.
namespace weft::cpu {
namespace {

// oneDNN packs both operands anew for every tile, so tiles are as large as a core's share of the last cache allows.
constexpr int64_t kTileSide = 1024;
constexpr int64_t kFewRows = 4;

// Batches of fixed shape have round token counts; packed sentences rarely do.
bool recurs(int64_t tokens) {
  return tokens % 128 == 0;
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

// Calls body(part) on tiles that fit the scratch memory.
template <class Body>
void for_each_tile(MatmulPart part, const Body& body) {
  const Range cols = part.cols;
  for_each_part(part.rows, kTileSide, kGrain, [&](Range tile_rows) {
    for_each_part(cols, kTileSide, kGrain, [&](Range tile_cols) {
      part.rows = tile_rows;
      part.cols = tile_cols;
      body(part);
      activity::tick();
    });
  });
}

// Returns false, with nothing done, if oneDNN has no fast code for the tile.
bool multiply_with_library(OneDnn& onednn, const MatmulPart& tile, bool sizes_recur, float* scratch) {
  Output output = tile.output;
  Epilogue& epilogue = output.epilogue;
  Matmul matmul = Matmul{tile.left, tile.right, false, sizes_recur}.block(tile.rows, tile.cols, {0, tile.left.cols()});
  // The matmul may go straight into the result if that loses neither digits nor the residual.
  const bool fp32 = output.result.dtype == DType::f32;
  matmul.accumulate = fp32 && epilogue.residual.data == output.result.data && epilogue.activation == Activation::none &&
                      !epilogue.dropout.active();
  if (matmul.accumulate) epilogue.residual = {};
  const Tensor values =
      fp32 && epilogue.residual.data != output.result.data
          ? output.result.row_range(tile.rows.begin, tile.rows.size()).col_range(tile.cols.begin, tile.cols.size())
          : fp32_matrix(scratch, tile.rows.size(), tile.cols.size());  // oneDNN 2's best kernels want no gaps
  if (!onednn.multiply(values, matmul)) return false;
  if (!output.only_stores() || values.as<float>() == scratch) finish(output, {values, tile.rows, tile.cols});
  if (!tile.left_sums.empty() && tile.cols.begin == 0) {
    add_column_sums(tile.left_sums.col_range(tile.rows.begin, tile.rows.size()), matmul.left.stored);
  }
  return true;
}

void multiply_few_rows(const MatmulPart& tile, float* scratch) {
  const Tensor values = fp32_matrix(scratch, tile.rows.size(), tile.cols.size());
  dot_rows(values, tile.left.stored.row_range(tile.rows.begin, tile.rows.size()),
           tile.right.stored.row_range(tile.cols.begin, tile.cols.size()));
  finish(tile.output, {values, tile.rows, tile.cols});
}

// Tiles of a result. Of a symmetric one they cover the lower half, in bands of columns that begin on the diagonal.
std::vector<std::pair<Range, Range>> tiles_of(ConstTensor result, bool symmetric, int threads) {
  constexpr int64_t kBandGrain = 96;  // whole tiles of registers, for all of Weft's kernels
  constexpr int64_t kBands = 8;
  const int64_t band = std::min(round_up(ceil_div(result.cols, kBands), kBandGrain), 4 * kBandGrain);
  const int64_t width = symmetric ? band : (threads == 1 ? result.cols : 2 * kBandGrain);
  // Low enough that each thread gets a tile.
  const int64_t rows_of_bands = ceil_div(result.cols, width) * result.rows / (symmetric ? 2 : 1);
  const int64_t height =
      threads == 1 ? result.rows : std::clamp(rows_of_bands / threads / kGrain * kGrain, kGrain, 4 * kBandGrain);
  std::vector<std::pair<Range, Range>> tiles;
  for (int64_t col = 0; col < result.cols; col += width) {
    for_each_part({symmetric ? col : 0, result.rows}, height, kGrain,
                  [&](Range rows) { tiles.emplace_back(rows, Range{col, std::min(col + width, result.cols)}); });
  }
  return tiles;
}

// Copies the part of a tile that is below its band's square to the other side of the diagonal.
void mirror(Tensor matrix, Range rows, Range cols) {
  constexpr int64_t kLine = 32;
  auto* const values = matrix.as<uint16_t>();
  for (int64_t first = std::max(rows.begin, cols.end); first < rows.end; first += kLine) {
    const int64_t end = std::min(first + kLine, rows.end);
    for (int64_t col = cols.begin; col < cols.end; ++col) {
      for (int64_t row = first; row < end; ++row) values[col * matrix.stride + row] = values[row * matrix.stride + col];
    }
  }
}

// Throws unless native bf16 agrees with the packed matmul, for operands with `gap` elements between their rows. Small
// whole numbers make every sum exact.
void check_native(OneDnn& onednn, Matmul matmul, int64_t gap, float* scratch) {
  constexpr int64_t kRows = 35, kCols = 83, kDepth = 51, kSize = 2 * kCols * kCols;
  std::vector<float> numbers(kSize);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(mix32(i) % 17) - 8;
  std::vector<uint16_t> halves(kSize);
  const Tensor narrow{reinterpret_cast<std::byte*>(halves.data()), DType::bf16, 1, kSize, kSize};
  convert(narrow, fp32_matrix(numbers.data(), 1, kSize));

  const auto place = [&](Operand& operand, int64_t offset, int64_t rows, int64_t cols) {
    if (operand.transposed) std::swap(rows, cols);
    operand.stored = narrow.matrix(offset, rows, cols + gap).col_range(0, cols);
  };
  place(matmul.left, 0, kRows, kDepth);
  place(matmul.right, kSize / 2, kDepth, kCols);
  std::vector<float> native = numbers;
  std::vector<float> packed = numbers;
  Output output{fp32_matrix(packed.data(), kRows, kCols)};
  if (matmul.accumulate) output.epilogue.residual = output.result;
  multiply_packed({output, matmul.left, matmul.right, {0, kRows}, {0, kCols}}, scratch);
  if (onednn.multiply(fp32_matrix(native.data(), kRows, kCols), matmul) && native != packed) {
    throw Error("a test matmul is wrong");
  }
}

}  // namespace

int64_t CpuDevice::linear_scratch() const {
  return std::max(packed_matmul_scratch(), kTileSide * kTileSide);
}

bool CpuDevice::library_bf16_works() {
  team_.reserve(packed_matmul_scratch());
  try {
    team_.run(0, [&](Worker worker) {
      for (const bool fixed : {false, true}) {
        for (const Matmul& matmul : {Matmul{{{}, false}, {{}, true}, false, fixed},    // forward
                                     Matmul{{{}, false}, {{}, false}, false, fixed},   // input gradient
                                     Matmul{{{}, true}, {{}, false}, false, fixed},    // weight gradient
                                     Matmul{{{}, true}, {{}, false}, true, fixed}}) {  // and a later one
          for (const int64_t gap : {0, 3}) check_native(onednn_.front(), matmul, gap, worker.scratch);
        }
      }
    });
    return true;
  } catch (const std::exception& error) {
    log::warn(
        "bf16 matmuls will run more slowly, because oneDNN {} fails at them on this processor ({}). Try another "
        "version",
        OneDnn::library_version(), error.what());
    return false;
  }
}

bool CpuDevice::library_takes_bf16() {
  if (library_bf16_ && !std::exchange(library_checked_, true)) library_bf16_ = library_bf16_works();
  return library_bf16_;
}

bool CpuDevice::library_multiplies(DType dtype) {
  return dtype == DType::f32 ? library_fp32_ : dtype == DType::bf16 && library_takes_bf16();
}

void CpuDevice::multiply_part(const MatmulPart& part, bool library, bool sizes_recur, Worker worker) {
  const auto multiply_own = part.left.stored.dtype == DType::bf16 && paired_ ? multiply_paired : multiply_packed;
  const bool decoding = part.output.result.rows <= kFewRows && part.right.transposed;
  if (!decoding && !library) return multiply_own(part, worker.scratch);
  for_each_tile(part, [&](const MatmulPart& tile) {
    if (decoding) return multiply_few_rows(tile, worker.scratch);
    if (multiply_with_library(onednn_[worker.index], tile, sizes_recur, worker.scratch)) return;
    multiply_own(tile, worker.scratch);
  });
}

void CpuDevice::multiply(const Output& output, const Matmul& matmul, Tensor left_sums) {
  const Tensor result = output.result;
  const bool library = library_multiplies(matmul.left.stored.dtype);
  // A thin matmul, such as an adapter's, takes as long to move its operands as to multiply them.
  const int64_t moved = result.size() + matmul.left.stored.size() + matmul.right.stored.size();
  const int64_t work = result.size() * matmul.left.cols() / kMultiplyAddsPerWork + moved;
  team_.reserve(linear_scratch());
  team_.run(work, [&](Worker worker) {
    const auto [rows, cols] = rectangle_of(worker, result.rows, result.cols);
    if (!rows.empty() && !cols.empty()) ++*worker.tasks;
    multiply_part({output, matmul.left, matmul.right, rows, cols, left_sums}, library, matmul.recurs, worker);
  });
}

// oneDNN's bits may depend on a tile's shape, so its tiles never depend on the threads.
void CpuDevice::matmul(Tensor y, const ScaledMatmul& terms) {
  constexpr int kLibraryThreads = 64;
  const bool library = !terms.portable && library_takes_bf16();
  const auto multiply_own = paired_ && !terms.portable ? multiply_paired : multiply_packed;
  const Output output{.result = y,
                      .epilogue = {.residual = terms.addend},
                      .alpha = terms.alpha,
                      .beta = terms.addend.empty() ? 1 : terms.beta};
  const Operand left{terms.left, terms.left_transposed};
  const Operand right{terms.right, terms.right_transposed};
  const auto tiles = tiles_of(y, terms.symmetric, library ? kLibraryThreads : team_.threads());
  WorkQueue queue(std::ssize(tiles));
  team_.reserve(linear_scratch());
  team_.run(y.size() * left.cols() / kMultiplyAddsPerWork, [&](Worker worker) {
    queue.work(worker, [&](int64_t index) {
      const MatmulPart tile{output, left, right, tiles[index].first, tiles[index].second};
      if (!library || !multiply_with_library(onednn_[worker.index], tile, true, worker.scratch))
        multiply_own(tile, worker.scratch);
      if (terms.symmetric) mirror(y, tile.rows, tile.cols);
      activity::tick();
    });
  });
}

void CpuDevice::linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) {
  multiply({y, epilogue, weights.bias}, {.left = {x}, .right = {weights.matrix, true}, .recurs = recurs(x.rows)});
}

void CpuDevice::linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) {
  multiply({.result = dx, .epilogue = epilogue, .backward = true},
           {.left = {dy}, .right = {matrix}, .recurs = recurs(dy.rows)});
}

void CpuDevice::linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x) {
  const bool overwrite = gradients.accumulation.overwrite;
  if (overwrite) std::fill_n(gradients.bias.as<float>(), gradients.bias.size(), 0.0F);
  multiply({gradients.matrix, {.residual = overwrite ? Tensor() : gradients.matrix}},
           {.left = {dy, true}, .right = {x}, .recurs = recurs(dy.rows)}, gradients.bias);
}

}  // namespace weft::cpu
