#include "train/passed_text.hpp"

#include <nlohmann/json.hpp>

#include "core/activity.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

class Side {
 public:
  explicit Side(const TokenizerSpec& spec) : tokenizer_(spec.kind.empty() ? nullptr : make_tokenizer(spec)) {}

  Json text(std::span<const int32_t> ids) const {
    return tokenizer_ ? Json(tokenizer_->decode(ids)) : Json(std::vector(ids.begin(), ids.end()));
  }

 private:
  std::unique_ptr<Tokenizer> tokenizer_;
};

std::vector<int32_t> sequence_of(const std::vector<int32_t>& ids, const std::vector<int32_t>& offsets, int64_t index) {
  return {ids.begin() + offsets[index], ids.begin() + offsets[index + 1]};
}

}  // namespace

std::string batches_text(const BatchSpan& batches) {
  const auto& [work, epoch, begin, last_epoch, end, repeats_alike] = batches;
  if (epoch != last_epoch)
    return fmt::format("micro-batches {} of epoch {} to {} of epoch {}", begin + 1, epoch, end, last_epoch);
  if (begin + 1 == end) return fmt::format("micro-batch {} of epoch {}", end, epoch);
  return fmt::format("micro-batches {} to {} of epoch {}", begin + 1, end, epoch);
}

Path passed_text_path(const Path& save_dir, const BatchSpan& batches) {
  return save_dir / "passed-over" / fmt::format("epoch{}-batch{}.jsonl", batches.epoch, batches.begin + 1);
}

std::string samples_of(const Update& update, const TrainingData& data) {
  const Side target(data.tokenizers.target);
  const Side source(data.tokenizers.source);
  std::string lines;
  MicroBatch batch;
  for (int64_t index = update.batches.begin; index < update.batches.end; ++index) {
    data.train().plan->load(batch, update.epoch, index);
    for (int64_t sequence = 0; sequence < batch.sequences(); ++sequence) {
      Json line{{"epoch", update.epoch}, {"micro_batch", index + 1}};
      if (!batch.last_places.empty()) line["last_token"] = batch.last_places[sequence];
      if (data.model.encoder) line["source"] = source.text(sequence_of(batch.source, batch.source_offsets, sequence));
      // A language model's sample is its first input and then its targets.
      std::vector<int32_t> ids = sequence_of(batch.targets, batch.offsets, sequence);
      if (!data.model.encoder) ids.insert(ids.begin(), batch.inputs[batch.offsets[sequence]]);
      line["text"] = target.text(ids);
      lines += line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
    }
    activity::tick();
  }
  return lines;
}

}  // namespace weft
