#include "check/collective_trial.hpp"

namespace weft {

using Call = CollectiveKind::Call;

CollectiveTrial::CollectiveTrial(const CollectiveKind& kind, Device& device, int64_t size, int ranks)
    : kind_(kind),
      samples_(device),
      ranks_(ranks),
      whole_(samples_.zeros(kind.dtype, 1, size)),
      result_(kind.call == Call::all_to_all ? samples_.like(whole_) : whole_) {
  if (kind.format == WireFormat::fp32) return;
  old_error_ = samples_.zeros(DType::bf16, 1, size);
  coding_ = {kind.format,
             {old_error_, samples_.like(old_error_)},
             samples_.zeros(DType::i32, 1, wire_staging_words(kind.format, size, ranks))};
}

void CollectiveTrial::upload(Tensor to, const std::vector<float>& values) {
  Device& device = samples_.device();
  Samples temporary(device);
  const Tensor floats = to.dtype == DType::f32 ? to : temporary.zeros(DType::f32, 1, to.size());
  device.upload(floats, values.data());
  if (to.dtype != DType::f32) device.copy(to, floats);
  device.synchronize();
}

void CollectiveTrial::fill(int rank, DType exact_in) {
  const auto draw = [&](int64_t index, int64_t bound) {
    return int64_t{mix32(mix32(rank + 1) + static_cast<uint32_t>(index) * kDropoutStep)} % (2 * bound + 1) - bound;
  };
  const int64_t size = whole_.size();
  if (kind_.dtype == DType::i64) {
    std::vector<int64_t> values(size);
    for (int64_t i = 0; i < size; ++i) values[i] = draw(i, 1 << 30) * 1021;  // sums carry into the high word
    samples_.device().upload(whole_, values.data());
    return samples_.device().synchronize();
  }
  std::vector<float> values(size);
  if (kind_.format != WireFormat::fp32) {
    // Each block's peak is 127 steps of 8, so its codes decode to whole numbers too.
    std::vector<float> errors(size);
    for (int64_t i = 0; i < size; ++i) {
      const bool is_peak = i % kWireBlock == 0;
      values[i] = is_peak ? 8 * kLargestCode : static_cast<float>(draw(i, 1000));
      errors[i] = is_peak ? 0 : static_cast<float>(draw(size + i, 8));
    }
    upload(old_error_, errors);
    return upload(whole_, values);
  }
  // bf16 holds whole numbers only up to 256, so in a large group the ranks take turns to give a value.
  const int64_t limit = exact_in == DType::f32 ? 1 << 24 : 256;
  const int64_t terms = kind_.call == Call::all_gather || kind_.call == Call::all_to_all ? 1 : ranks_;
  const int64_t turns = ceil_div(8 * terms, limit);
  const int64_t bound = limit / ceil_div(terms, turns);
  for (int64_t i = 0; i < size; ++i) values[i] = (i + rank) % turns == 0 ? static_cast<float>(draw(i, bound)) : 0;
  upload(whole_, values);
}

Ticket CollectiveTrial::start(Collectives& collectives, int member) {
  if (kind_.format != WireFormat::fp32) return collectives.all_reduce_coded(member, whole_, coding_);
  if (kind_.call == Call::all_reduce) return collectives.all_reduce(member, whole_);
  if (kind_.call == Call::all_to_all) return collectives.all_to_all(result_, whole_);
  const int64_t count = whole_.size() / ranks_;
  const Tensor slice = whole_.matrix(member * count, 1, count);
  if (kind_.call == Call::all_gather) return collectives.all_gather(whole_, slice);
  result_ = slice;
  return collectives.reduce_scatter(slice, whole_);
}

void CollectiveTrial::run_through(TokenExchange& exchange) {
  const int64_t count = whole_.size() / ranks_;
  std::vector<Tensor> received;
  std::vector<Tensor> sent;
  for (int place = 0; place < ranks_; ++place) {
    received.push_back(result_.matrix(place * count, 1, count));
    sent.push_back(whole_.matrix(place * count, 1, count));
  }
  exchange.wait(exchange.start(received, sent));
}

std::vector<double> CollectiveTrial::result() {
  std::vector<double> values = samples_.read(result_);
  if (kind_.format == WireFormat::fp32) return values;
  const std::vector<double> errors = samples_.read(coding_.feedback.new_error);
  values.insert(values.end(), errors.begin(), errors.end());
  return values;
}

}  // namespace weft
