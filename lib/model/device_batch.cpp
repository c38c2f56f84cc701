#include "model/device_batch.hpp"

#include <numeric>

namespace weft {
namespace {

constexpr int64_t kFieldAlignment = 64;
constexpr int64_t kTokenFields = 6;

int64_t packed_size(const BatchLimits& limits) {
  return kTokenFields * round_up(limits.tokens, kFieldAlignment) + 2 * round_up(limits.sequences + 1, kFieldAlignment);
}

}  // namespace

BatchStage::BatchStage(Device& device, Arena& arena, const BatchLimits& limits, int64_t depth)
    : device_(device),
      limits_(limits),
      pinned_(arena.take(Use::activations, DType::i32, device.info().is_host ? 1 : depth, packed_size(limits),
                         Memory::pinned)),
      on_device_(arena.take(Use::activations, DType::i32, 1, packed_size(limits))) {}

void BatchStage::sort_by_value(std::span<int32_t> order, std::span<const int32_t> values) {
  sort_keys_.reserve(limits_.tokens);
  sort_keys_.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) sort_keys_[i] = static_cast<uint64_t>(values[i]) << 32 | i;
  std::ranges::sort(sort_keys_);
  std::ranges::transform(sort_keys_, order.begin(), [](uint64_t key) { return static_cast<int32_t>(key); });
}

DeviceBatch BatchStage::put(const MicroBatch& batch, Mode mode, int32_t first_position, int64_t cached) {
  const int64_t tokens = batch.tokens();
  DeviceBatch result{.mode = mode, .tokens = tokens, .cached = cached};
  if (tokens == 0) return result;
  if (tokens > limits_.tokens || batch.sequences() > limits_.sequences) {
    throw Error("a micro-batch of {} tokens in {} sequences exceeds the planned buffers", tokens, batch.sequences());
  }
  if (used_ == pinned_.rows) {
    device_.synchronize();
    recycle();
  }
  auto* const host = pinned_.row_range(used_++, 1).as<int32_t>();
  int64_t end = 0;
  const auto field = [&](ConstTensor& view, int64_t size) {
    const int64_t begin = std::exchange(end, end + round_up(size, kFieldAlignment));
    view = on_device_.flat({begin, begin + size});
    return std::span(host + begin, size);
  };

  std::ranges::copy(batch.inputs, field(result.inputs, tokens).begin());
  std::ranges::copy(batch.targets, field(result.targets, tokens).begin());
  const std::span positions = field(result.positions, tokens);
  for (int64_t s = 0; s < batch.sequences(); ++s) {
    std::iota(positions.begin() + batch.offsets[s], positions.begin() + batch.offsets[s + 1],
              static_cast<int32_t>(first_position + cached));
  }
  if (mode == Mode::train) {
    std::ranges::copy(batch.dropout_keys, field(result.dropout_keys, tokens).begin());
    sort_by_value(field(result.input_order, tokens), batch.inputs);
    sort_by_value(field(result.position_order, tokens), positions);
  }
  const auto sequences = [&](int64_t extra_keys) {
    Sequences packed;
    const std::span offsets = field(packed.offsets, batch.sequences() + 1);
    std::ranges::copy(batch.offsets, offsets.begin());
    offsets.back() += static_cast<int32_t>(extra_keys);
    packed.host_offsets = offsets;
    return packed;
  };
  result.queries = sequences(0);
  result.keys = cached > 0 ? sequences(cached) : result.queries;
  device_.upload(on_device_.flat({0, end}), host);
  return result;
}

}  // namespace weft
