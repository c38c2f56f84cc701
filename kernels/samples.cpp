#include "kernels/samples.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace weft {
namespace {

constexpr int64_t kPeriod = 1000003;  // a prime, so that rows do not repeat

Tensor allocate(Device& device, std::vector<Buffer>& buffers, DType dtype, int64_t rows, int64_t cols) {
  buffers.push_back(device.allocate(std::max<int64_t>(rows * cols * size_of(dtype), 1), Memory::device));
  return {buffers.back().get(), dtype, rows, cols, cols};
}

template <class T>
std::vector<double> download_as(Device& device, ConstTensor tensor) {
  std::vector<T> values(tensor.size());
  device.download(values.data(), tensor);
  device.synchronize();
  return {values.begin(), values.end()};
}

}  // namespace

Tensor Samples::zeros(DType dtype, int64_t rows, int64_t cols) {
  const Tensor tensor = allocate(device_, buffers_, dtype, rows, cols);
  device_.zero(tensor.flat({0, tensor.size()}));
  return tensor;
}

Tensor Samples::random(DType dtype, int64_t rows, int64_t cols, float bound) {
  const Tensor tensor = allocate(device_, buffers_, dtype, rows, cols);
  std::vector<float> values(std::min(tensor.size(), kPeriod));
  for (float& value : values) value = bound * (static_cast<float>(draw() >> 8) * 0x1p-23F - 1);

  std::vector<Buffer> temporary;
  const Tensor period = allocate(device_, temporary, DType::f32, 1, std::ssize(values));
  device_.upload(period, values.data());
  for (int64_t first = 0; first < tensor.size(); first += kPeriod) {
    const int64_t count = std::min(kPeriod, tensor.size() - first);
    device_.copy(tensor.flat({first, first + count}), period.flat({0, count}));
  }
  device_.synchronize();
  return tensor;
}

Tensor Samples::integers(const std::vector<int32_t>& values) {
  const Tensor tensor = allocate(device_, buffers_, DType::i32, 1, std::ssize(values));
  device_.upload(tensor, values.data());
  device_.synchronize();
  return tensor;
}

std::vector<int32_t> Samples::random_ids(int64_t count, int64_t limit) {
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = static_cast<int32_t>(draw() % limit);
  return ids;
}

Dropout Samples::dropout(float probability, int64_t rows) {
  return {probability, draw(), integers(random_ids(rows, std::numeric_limits<int32_t>::max()))};
}

Scatter Samples::scatter(const std::vector<int32_t>& ids) {
  std::vector<int32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t place) { return std::pair(ids[place], place); });
  return {.ids = integers(ids), .order = integers(order)};
}

Sequences Samples::sequences(const std::vector<int64_t>& lengths) {
  std::vector<int32_t>& offsets = offsets_.emplace_back(1, 0);
  for (const int64_t length : lengths) offsets.push_back(checked_cast<int32_t>(offsets.back() + length));
  return {integers(offsets), offsets};
}

AttentionInputs Samples::self_attention(const Workload& workload) {
  const int64_t width = workload.head_dim * workload.heads;
  const int64_t key_width = workload.head_dim * workload.kv_heads;
  const Tensor qkv = random(workload.dtype, workload.sequences * workload.length, width + 2 * key_width, 2);
  const Sequences all = sequences(std::vector<int64_t>(workload.sequences, workload.length));
  return {.q = qkv.col_range(0, width),
          .k = qkv.col_range(width, key_width),
          .v = qkv.col_range(width + key_width, key_width),
          .queries = all,
          .keys = all,
          .heads = workload.heads,
          .kv_heads = workload.kv_heads,
          .scale = workload.attention_scale};
}

std::vector<double> Samples::read(ConstTensor tensor) {
  const bool is_integer = tensor.dtype == DType::i64 || tensor.dtype == DType::i32;
  std::vector<Buffer> temporary;
  const Tensor copy = allocate(device_, temporary, is_integer ? tensor.dtype : DType::f32, tensor.rows, tensor.cols);
  device_.copy(copy, tensor);
  const Tensor flat = copy.flat({0, copy.size()});
  if (flat.dtype == DType::i32) return download_as<int32_t>(device_, flat);
  return is_integer ? download_as<int64_t>(device_, flat) : download_as<float>(device_, flat);
}

double disagreement(const std::vector<double>& actual, const std::vector<double>& expected) {
  double range = std::numeric_limits<double>::min();
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(actual.at(i) - expected[i]);
    if (!std::isfinite(difference)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, difference);
    range = std::max(range, std::abs(expected[i]));
  }
  return largest / range;
}

// Three units in the last place of the largest value for the 16-bit types, where each side may round twice. In fp32
// the order of long sums matters more, and the allowance stays well below the error of TF32.
double rounding_allowance(DType dtype) {
  if (dtype == DType::f32) return 2e-5;
  return 3 * (dtype == DType::bf16 ? 0x1p-7 : 0x1p-10);
}

}  // namespace weft
