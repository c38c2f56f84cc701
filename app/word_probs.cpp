#include "app/word_probs.hpp"

#include <algorithm>
#include <utility>

#include "app/standard_streams.hpp"
#include "batch/batching.hpp"

namespace weft {

WordProbs::WordProbs(LoadedModel& loaded, const BatchOptions& options, int64_t context_window)
    : vocabulary_(loaded.spec().decoder.vocabulary),
      sample_length_(options.tokens_per_sample - context_window),
      losses_(PartLosses::Part::token, loaded.split()->plan->limits(), loaded.device(), loaded.arena()),
      breakdown_{losses_, [this, &loaded](int64_t index, const MicroBatch& batch, std::span<const double> losses) {
                   print_in_order({{index, lines_of(batch, losses)}}, loaded.mesh().world());
                 }} {
  loaded.mesh().world().together([&] {
    if (!loaded.tokenizers().target.kind.empty()) tokenizer_ = make_tokenizer(loaded.tokenizers().target);
    const Corpus& corpus = *loaded.split()->text.target;
    const BreakMode mode = options.packs(corpus.info()) ? BreakMode::eos : options.break_mode;
    if (mode != BreakMode::none) samples_ = cut_at_documents(corpus, mode, sample_length_);
  });
}

int64_t WordProbs::sample_of(int64_t place) const {
  if (samples_.empty()) return place / sample_length_;
  return std::ranges::upper_bound(samples_, place, {}, &Range::end) - samples_.begin();
}

std::string WordProbs::word_of(int32_t id) const {
  if (id == vocabulary_.eos_id) return "</s>";
  const bool is_known = tokenizer_ && id < tokenizer_->vocabulary().size;
  const std::string symbol = is_known ? tokenizer_->symbols({&id, 1}) : "";
  return symbol.empty() ? std::to_string(id) : symbol;
}

// A sample whose documents are isolated is several sequences.
std::string WordProbs::lines_of(const MicroBatch& batch, std::span<const double> losses) const {
  std::string text;
  int64_t current = -1;
  auto loss = losses.begin();
  for (int64_t s = 0; s < batch.sequences(); ++s) {
    const int64_t sample = sample_of(batch.last_places[s]);
    for (int64_t t = batch.offsets[s]; t < batch.offsets[s + 1]; ++t) {
      if (!batch.loss_weights.empty() && batch.loss_weights[t] == 0) continue;
      const bool begins = std::exchange(current, sample) != sample;
      text += begins ? fmt::format("{}{} ", text.empty() ? "" : "\n", sample) : "\t";
      text += fmt::format("{} [{:f}]", word_of(batch.targets[t]), -*loss++);
    }
  }
  return text.empty() ? text : text + "\n";
}

}  // namespace weft
