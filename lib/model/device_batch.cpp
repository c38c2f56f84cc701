#include "model/device_batch.hpp"

#include <array>
#include <numeric>

namespace weft {
namespace {

constexpr int64_t kFieldAlignment = 64;

// A side has two fields by sequence, the dropout keys of all tokens, and five fields by this rank's tokens or with
// weights in the loss seven. A step of a beam search has fewer than two sides' worth, but for its cache's rows.
int64_t packed_size(const BatchStage::Capacity& capacity) {
  const int64_t side = (capacity.limits.has_loss_weights ? 7 : 5) * round_up(capacity.rows, kFieldAlignment) +
                       round_up(capacity.limits.tokens, kFieldAlignment) +
                       2 * round_up(capacity.limits.sequences + 1, kFieldAlignment);
  return (capacity.has_source ? 2 : 1) * side + round_up(capacity.beam_rows, kFieldAlignment);
}

}  // namespace

// Lays fields end to end in pinned memory, and gives each its view of the device's copy.
class BatchStage::Packer {
 public:
  Packer(int32_t* host, Tensor on_device) : host_(host), on_device_(on_device) {}

  std::span<int32_t> field(ConstTensor& view, int64_t size) {
    const int64_t begin = std::exchange(end_, end_ + round_up(size, kFieldAlignment));
    if (end_ > on_device_.size()) throw Error("a micro-batch exceeds the planned buffers");
    view = on_device_.flat({begin, begin + size});
    return {host_ + begin, static_cast<size_t>(size)};
  }

  template <class Offset>
  Sequences sequences(int64_t count, const Offset& offset) {
    Sequences packed;
    const std::span offsets = field(packed.offsets, count + 1);
    for (int64_t s = 0; s <= count; ++s) offsets[s] = static_cast<int32_t>(offset(s));
    packed.host_offsets = offsets;
    return packed;
  }
  Sequences sequences(std::span<const int32_t> offsets) {
    return sequences(std::ssize(offsets) - 1, [&](int64_t s) { return offsets[s]; });
  }

  void upload(Device& device) const { device.upload(on_device_.flat({0, end_}), host_); }

 private:
  int32_t* host_;
  Tensor on_device_;
  int64_t end_ = 0;
};

BatchStage::BatchStage(Device& device, Arena& arena, const Capacity& capacity, int32_t first_position,
                       int64_t short_length)
    : device_(device),
      limits_(capacity.limits),
      rows_(capacity.rows),
      first_position_(first_position),
      short_length_(short_length),
      pinned_(arena.take(Use::activations, DType::i32, device.info().is_host ? 1 : capacity.depth,
                         packed_size(capacity), Memory::pinned)),
      on_device_(arena.take(Use::activations, DType::i32, 1, packed_size(capacity))) {}

BatchStage::Packer BatchStage::begin() {
  if (used_ == pinned_.rows) {
    device_.synchronize();
    recycle();
  }
  return {pinned_.row_range(used_++, 1).as<int32_t>(), on_device_};
}

// A radix sort, since a GPU waits for it at the start of an update: std::sort takes 2 ms for 16,384 tokens.
void BatchStage::sort_by_value(std::span<int32_t> order, std::span<const int32_t> values) {
  constexpr int kBits = 10;
  if (values.empty()) return;
  const int64_t largest = std::ranges::max(values);
  std::iota(order.begin(), order.end(), 0);
  unsorted_.reserve(rows_);
  for (int shift = 0; largest >> shift != 0; shift += kBits) {
    const auto digit_of = [&](int32_t place) { return values[place] >> shift & ((1 << kBits) - 1); };
    unsorted_.assign(order.begin(), order.end());
    std::array<int32_t, 1 << kBits> starts{};
    for (const int32_t place : unsorted_) ++starts[digit_of(place)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
    for (const int32_t place : unsorted_) order[starts[digit_of(place)]++] = place;
  }
}

DeviceBatch BatchStage::pack_side(Packer& packer, Mode mode, std::span<const int32_t> inputs,
                                  std::span<const int32_t> offsets, std::span<const uint32_t> dropout_keys,
                                  int64_t cached, ContextGroup group) {
  const int64_t tokens = std::ssize(inputs);
  const int64_t sequences = std::ssize(offsets) - 1;
  const Range own = group.own_part(tokens);
  DeviceBatch side{.mode = mode, .tokens = own.size(), .is_part = group.size() > 1};
  if (tokens == 0) return side;
  if (ceil_div(tokens, group.size()) > rows_ || sequences > limits_.sequences) {
    throw Error("a micro-batch of {} tokens in {} sequences exceeds the planned buffers", tokens, sequences);
  }
  inputs = inputs.subspan(own.begin, own.size());
  std::ranges::copy(inputs, packer.field(side.inputs, own.size()).begin());
  const std::span positions = packer.field(side.positions, own.size());
  for (int64_t s = 0; s < sequences; ++s) {
    const Range held = own.intersect({offsets[s], offsets[s + 1]});
    if (held.empty()) continue;
    const bool is_long = cached + offsets[s + 1] - offsets[s] > short_length_;
    const int64_t first = first_position_ + cached + (is_long ? short_length_ : 0) + held.begin - offsets[s];
    const std::span run = positions.subspan(held.begin - own.begin, held.size());
    std::iota(run.begin(), run.end(), static_cast<int32_t>(first));
  }
  if (mode == Mode::train) {
    std::ranges::copy(dropout_keys, packer.field(side.all_dropout_keys, tokens).begin());
    side.dropout_keys = side.all_dropout_keys.flat(own);
    sort_by_value(packer.field(side.input_order, own.size()), inputs);
    sort_by_value(packer.field(side.position_order, own.size()), positions);
  }
  side.self.queries = side.self.keys = packer.sequences(offsets);
  if (cached > 0) side.self.keys = packer.sequences(1, [&](int64_t s) { return s * (cached + tokens); });
  side.self.cache.held = cached;
  return side;
}

void BatchStage::pack_targets(Packer& packer, DeviceBatch& side, const MicroBatch& batch, Range own) {
  const auto scored_in = [&](Range range) {
    const auto weights = batch.loss_weights.begin();
    return range.size() - (batch.loss_weights.empty() ? 0 : std::count(weights + range.begin, weights + range.end, 0));
  };
  side.targets_before = scored_in({0, own.begin});
  const auto scored = static_cast<int32_t>(scored_in(own));
  const std::span targets = packer.field(side.targets, scored);
  if (batch.targets.empty()) return;  // in decoding
  if (scored == own.size()) return void(std::copy_n(batch.targets.begin() + own.begin, scored, targets.begin()));
  const std::span rows = packer.field(side.scored_rows, scored);
  const std::span places = packer.field(side.scored_places, own.size());
  for (int32_t row = 0, place = 0; row < own.size(); ++row) {
    places[row] = batch.loss_weights[own.begin + row] > 0 ? place : scored;
    if (places[row] == scored) continue;
    targets[place] = batch.targets[own.begin + row];
    rows[place++] = row;
  }
}

StagedBatch BatchStage::put(const MicroBatch& batch, Mode mode, int64_t cached, ContextGroup group) {
  const DeviceBatch none{.mode = mode, .is_part = group.size() > 1};
  if (batch.inputs.empty() && batch.source.empty()) return {none, none};
  Packer packer = begin();
  StagedBatch staged{pack_side(packer, mode, batch.source, batch.source_offsets, batch.source_dropout_keys, 0, group),
                     pack_side(packer, mode, batch.inputs, batch.offsets, batch.dropout_keys, cached, group)};
  pack_targets(packer, staged.target, batch, group.own_part(batch.tokens()));
  staged.target.lacks_source = !batch.source.empty() && staged.source.tokens == 0;
  staged.target.cross = {staged.target.self.queries, staged.source.self.keys};
  if (batch.inputs.empty()) source_offsets_ = batch.source_offsets;
  packer.upload(device_);
  return staged;
}

// The sources of finished sentences leave the cache.
void BatchStage::pack_sources(Packer& packer, DeviceBatch& batch, const BeamStep& step) {
  std::vector<int32_t>& offsets = source_offsets_;
  batch.cross.cache.held = step.length > 0 ? offsets.back() : 0;
  if (step.sentences.size() + 1 < offsets.size()) {
    std::vector<int32_t> remaining{0};
    for (const int32_t s : step.sentences) remaining.push_back(remaining.back() + offsets[s + 1] - offsets[s]);
    const std::span kept = packer.field(batch.cross.cache.kept, remaining.back());
    for (size_t i = 0; i < step.sentences.size(); ++i) {
      std::iota(kept.begin() + remaining[i], kept.begin() + remaining[i + 1], offsets[step.sentences[i]]);
    }
    offsets = remaining;
  }
  batch.cross.queries = packer.sequences(step.offsets);
  batch.cross.keys = packer.sequences(offsets);
}

DeviceBatch BatchStage::put(const BeamStep& step) {
  const int64_t count = std::ssize(step.tokens);
  DeviceBatch batch{.mode = Mode::decode, .tokens = count};
  if (count == 0) return batch;
  if (count > limits_.sequences) throw Error("{} hypotheses exceed the planned buffers", count);
  Packer packer = begin();
  std::ranges::copy(step.tokens, packer.field(batch.inputs, count).begin());
  std::ranges::fill(packer.field(batch.positions, count), static_cast<int32_t>(first_position_ + step.length));

  // Each hypothesis gets its parent's rows, and then its own new one.
  const int64_t length = step.length;
  batch.self.queries = packer.sequences(count, [](int64_t h) { return h; });
  batch.self.keys = packer.sequences(count, [&](int64_t h) { return h * (length + 1); });
  batch.self.cache.held = std::exchange(hypotheses_, count) * length;
  if (length > 0) {
    const std::span kept = packer.field(batch.self.cache.kept, count * (length + 1));
    for (int64_t h = 0; h < count; ++h) {
      const std::span rows = kept.subspan(h * (length + 1), length + 1);
      std::iota(rows.begin(), rows.end(), static_cast<int32_t>(step.parents[h] * length));
      rows.back() = static_cast<int32_t>(batch.self.cache.held + h);
    }
  }
  pack_sources(packer, batch, step);
  packer.upload(device_);
  return batch;
}

}  // namespace weft
