#include <algorithm>
#include <numeric>

#include "row_ops.hpp"

namespace weft::test {
namespace {

constexpr double kSlack = 2e-6;

using EmbeddingOps = RowOpTest;

TEST_P(EmbeddingOps, Embed) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    for (const DType position_type : {dtype(), DType::f32, DType::i32}) {  // i32 stands for no positions
      const bool positioned = position_type != DType::i32;
      const Matrix tokens = random(dtype(), 11, cols);
      const Matrix positions = positioned ? random(position_type, 5, cols) : Matrix();
      const std::vector<int32_t> ids = random_ids(rows, 11), places = random_ids(rows, 5);
      const TestDropout dropout = make_dropout(position_type == dtype() ? 0.2F : 0, rows);
      const DeviceMatrix inputs[] = {put(tokens, dtype(), placement), put_row(ids, DType::i32),
                                     put(positions, position_type, placement),
                                     positioned ? put_row(places, DType::i32) : DeviceMatrix()};
      const DeviceMatrix y = blank(dtype(), rows, cols, placement);
      device().embed(y, {inputs[0], inputs[1], 2.5F}, {inputs[2], inputs[3], 0.75F}, dropout.arguments());
      Matrix expected(rows, cols);
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < cols; ++j) {
          const double position = positioned ? 0.75 * positions(places[i], j) : 0;
          expected(i, j) = (2.5 * tokens(ids[i], j) + position) * dropout.factor(i, j);
        }
      }
      EXPECT_TRUE(near(y.read(), expected, dtype(), kSlack));
    }
  });
}

TEST_P(EmbeddingOps, EmbedBackward) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    for (const auto& [vocabulary, skipped] : {std::pair{1, -1}, {7, 3}}) {
      const std::vector<int32_t> ids = random_ids(rows, vocabulary);
      std::vector<int32_t> order(rows);
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](int a, int b) { return std::pair(ids[a], a) < std::pair(ids[b], b); });
      const Matrix dy = random(dtype(), rows, cols);
      Matrix expected = random(DType::f32, vocabulary + 1, cols);
      const DeviceMatrix gradient = put(expected, DType::f32, placement);
      const DeviceMatrix inputs[] = {put(dy, dtype(), placement), put_row(ids, DType::i32), put_row(order, DType::i32)};
      device().embed_backward(gradient, inputs[0], {inputs[1], inputs[2], 1.5F, skipped});
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < cols; ++j) expected(ids[i], j) += ids[i] == skipped ? 0 : 1.5 * dy(i, j);
      }
      EXPECT_TRUE(near(gradient.read(), expected, DType::f32, kSlack));
    }
  });
}

WEFT_FOR_EACH_DTYPE(EmbeddingOps);

}  // namespace
}  // namespace weft::test
