#include "uses.hpp"

#include <algorithm>

#include "batch/corpus_mix.hpp"
#include "fuzz.hpp"

namespace weft::fuzz {
namespace {

constexpr BatchOptions kOptions{.tokens_per_sample = 4, .batch_size = 3, .skip_invalid_size = true};

void check_ids(const std::vector<int32_t>& ids, const Vocabulary& vocabulary) {
  require(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < vocabulary.size; }),
          "every id is in the vocabulary");
}

}  // namespace

void use(const BatchPlan& plan, const Vocabulary& target, const Vocabulary& source) {
  const BatchLimits limits = plan.limits();
  MicroBatch batch;
  const Range update{0, std::min<int64_t>(plan.size(), 3)};
  for (int64_t turn = 0; turn < 2 * update.end; ++turn) {  // each batch as its update's share, and then by itself
    plan.load_share(batch, 1, turn % update.end, turn < update.end ? update : Range{});
    check_ids(batch.inputs, target);
    check_ids(batch.targets, target);
    check_ids(batch.source, source);
    require(
        std::max(batch.tokens(), std::ssize(batch.source)) <= limits.tokens && batch.sequences() <= limits.sequences,
        "a batch fits the buffers");
    require(batch.loss_weights.empty() || (limits.has_loss_weights && batch.loss_weights.size() == batch.inputs.size()),
            "each token has a weight, or none has");
    require(std::ranges::all_of(batch.loss_weights, [](uint8_t weight) { return weight <= 1; }), "a weight is 0 or 1");
  }
}

void use(const Corpus& corpus) {
  const Vocabulary& vocabulary = corpus.info().vocabulary;
  BatchOptions options = kOptions;
  for (const BreakMode mode : {BreakMode::none, BreakMode::complete, BreakMode::complete_doc, BreakMode::eos}) {
    options.break_mode = mode;
    for (const bool isolates : {false, true}) {
      options.isolate_documents = isolates;
      attempt([&] {
        use(*plan_language_modeling(corpus, options), vocabulary);
        if (mode == BreakMode::none) use(CorpusMix({{&corpus, 3, true}, {&corpus, 1, true}}, options), vocabulary);
      });
    }
  }
}

void use(const ParallelCorpus& corpus) {
  const std::unique_ptr<BatchPlan> plan = plan_translation(corpus, kOptions);
  use(*plan, corpus.target->info().vocabulary, corpus.source->info().vocabulary);
}

std::vector<int32_t> use(Tokenizer& tokenizer, std::string_view text) {
  const Vocabulary vocabulary = tokenizer.vocabulary();
  std::vector<int32_t> ids;
  tokenizer.encode(text, ids);
  check_ids(ids, vocabulary);
  check_ids({vocabulary.eos_id}, vocabulary);
  std::vector<int32_t> written = ids;
  const auto size = static_cast<int32_t>(vocabulary.size);
  written.insert(written.end(), {0, vocabulary.eos_id, size - 1, size});  // a model may have spare ids
  tokenizer.decode(written);
  tokenizer.symbols(written);
  std::vector<int32_t> again;
  tokenizer.encode(text, again);
  require(again == ids, "a tokenizer's cache changes no id");
  return ids;
}

}  // namespace weft::fuzz
