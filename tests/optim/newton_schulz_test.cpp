// The iteration on the CPU, and how a group shares it out.
#include "optim/newton_schulz.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

#include "kernels/arena.hpp"
#include "kernels/half.hpp"
#include "shard/muon_rounds.hpp"

namespace weft {
namespace {

// The sum over i of singular_value(i) u_i v_i^T, where u and v are orthonormal cosines.
template <class SingularValue>
std::vector<double> matrix_with(int64_t rows, int64_t cols, const SingularValue& singular_value) {
  const auto cosines = [](int64_t size, int64_t i) {
    const auto n = static_cast<double>(size);
    std::vector<double> vector(size);
    for (int64_t at = 0; at < size; ++at)
      vector[at] =
          std::sqrt(2 / n) * std::cos(std::numbers::pi * static_cast<double>((2 * at + 1) * (2 * i + 1)) / (4 * n));
    return vector;
  };
  std::vector<double> matrix(rows * cols);
  const int64_t rank = std::min(rows, cols);
  for (int64_t i = 0; i < rank; ++i) {
    const std::vector<double> u = cosines(rows, i), v = cosines(cols, (i + 1) % rank);
    const double value = singular_value(i);
    for (int64_t at = 0; at < rows * cols; ++at) matrix[at] += value * u[at / cols] * v[at % cols];
  }
  return matrix;
}

std::vector<float> orthogonalized(const std::vector<double>& matrix, int64_t rows, int threads) {
  const std::unique_ptr<Device> device = open_cpu_device(threads);
  Arena arena(*device);
  const int64_t size = std::ssize(matrix);
  const auto take = [&] { return arena.take(Use::optimizer, DType::bf16, 1, round_up(size, kSumBlock)); };
  const NewtonSchulzBuffers buffers{take(), take(), take(), take()};
  const std::span halves(buffers.matrix.as<uint16_t>(), size);
  std::ranges::transform(matrix, halves.begin(), [](double value) { return float_to_bf16(static_cast<float>(value)); });
  orthogonalize(*device, buffers, rows, size / rows);
  std::vector<float> result(size);
  std::ranges::transform(halves, result.begin(), bf16_to_float);
  return result;
}

TEST(NewtonSchulz, MapsEachSingularValueByThePolynomialOnAnyNumberOfThreads) {
  for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{110, 410}, {203, 117}, {64, 64}}) {
    const auto before = [](int64_t i) { return 1e-3 * static_cast<double>(1 + i % 7); };
    double squares = 0;
    for (int64_t i = 0; i < std::min(rows, cols); ++i) squares += before(i) * before(i);
    const std::vector<double> expected = matrix_with(rows, cols, [&](int64_t i) {
      double s = before(i) / std::sqrt(squares);
      for (int step = 0; step < 5; ++step) s *= 3.4445 - 4.7750 * s * s + 2.0315 * s * s * s * s;
      return s;
    });
    const std::vector<double> input = matrix_with(rows, cols, before);
    const std::vector<float> actual = orthogonalized(input, rows, 1);
    double error = 0, total = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      total += std::pow(expected[i], 2);
    }
    EXPECT_LT(std::sqrt(error / total), 0.05) << rows;  // fifteen matmuls, each rounded to 8 bits
    EXPECT_EQ(orthogonalized(input, rows, 3), actual);
  }
}

TEST(MuonRounds, EveryMatrixIsTakenOnceAndNoRankWaitsLongerThanOneTakes) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(random); };
  for (int trial = 0; trial < 200; ++trial) {
    ParameterTable table;
    for (int64_t unit = up_to(6); unit > 0; --unit) {
      table.add_unit("");
      for (int64_t count = up_to(7); count > 0; --count) table.add({{"", {up_to(90), up_to(90)}}});
    }
    std::vector<const Parameter*> matrices;
    double total = 0, costliest = 0;
    for (const Parameter& matrix : table.parameters()) {
      matrices.push_back(&matrix);
      total += newton_schulz_flops(matrix.shape[0], matrix.shape[1]);
      costliest = std::max(costliest, newton_schulz_flops(matrix.shape[0], matrix.shape[1]));
    }
    const auto ranks = static_cast<int>(up_to(9));
    const Slicing slicing(table, Layout({ranks}), 0);
    const MuonRounds rounds(matrices, slicing);
    EXPECT_LE(rounds.cost().flops, total / ranks + costliest);
    for (int64_t round = 0; round < rounds.count(); ++round) {
      std::vector<int64_t> room(ranks);
      for (const Parameter* matrix : rounds.matrices(round)) {
        ASSERT_EQ(std::erase(matrices, matrix), 1);
        int64_t covered = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const Range held = rounds.held(*matrix, rank);
          if (held.empty()) continue;
          ASSERT_EQ(std::exchange(covered, held.end), held.begin);
          ASSERT_LE(room[rank] += MuonRounds::room_for(held), rounds.room_for_pieces());
        }
        ASSERT_EQ(covered, matrix->elements.size());
      }
    }
    EXPECT_TRUE(matrices.empty());
  }
}

}  // namespace
}  // namespace weft
