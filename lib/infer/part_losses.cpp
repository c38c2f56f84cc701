#include "infer/part_losses.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/exact_sum.hpp"

namespace weft {

PartLosses::PartLosses(Part part, const BatchLimits& limits, Device& device, Arena& arena)
    : part_(part),
      device_(device),
      sums_(arena.take(Use::scratch, DType::i64, part == Part::token ? limits.tokens : limits.sequences,
                       int64_t{2} * ExactSum::kLimbs)),
      on_host_(arena.take(Use::scratch, DType::i64, sums_.rows, sums_.cols, Memory::pinned)) {}

LossParts PartLosses::begin(const MicroBatch& batch) {
  ends_.resize(part_ == Part::token ? batch.scored_tokens() : batch.sequences());
  if (ends_.empty()) return {};
  if (std::ssize(ends_) > sums_.rows)
    throw Error("a micro-batch of {} parts exceeds the planned buffers", ends_.size());
  if (part_ == Part::token) {
    std::iota(ends_.begin(), ends_.end(), 1);
  } else {
    const auto weights = batch.loss_weights.begin();
    for (int64_t s = 0, unscored = 0; s < batch.sequences(); ++s) {
      if (!batch.loss_weights.empty())
        unscored += std::count(weights + batch.offsets[s], weights + batch.offsets[s + 1], 0);
      ends_[s] = batch.offsets[s + 1] - unscored;
    }
  }
  const Tensor sums = sums_.first_rows(std::ssize(ends_));
  device_.zero(sums);
  return {sums, ends_};
}

std::vector<double> PartLosses::read(ContextGroup group) const {
  std::vector<double> losses(ends_.size());
  if (losses.empty()) return losses;
  device_.download(on_host_.data, sums_.flat({0, std::ssize(losses) * sums_.cols}));
  device_.synchronize();
  group.sum({on_host_.as<int64_t>(), losses.size() * on_host_.cols});
  if (group.place() > 0) return {};
  for (int64_t part = 0; part < std::ssize(losses); ++part) {
    ExactSum plain;
    std::copy_n(on_host_.row_range(part, 1).as<int64_t>() + ExactSum::kLimbs, ExactSum::kLimbs, plain.limbs.begin());
    losses[part] = plain.value();
  }
  return losses;
}

}  // namespace weft
