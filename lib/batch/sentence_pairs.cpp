#include "batch/sentence_pairs.hpp"

#include <algorithm>

#include "batch/batching.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {

SentencePairs::SentencePairs(const ParallelCorpus& corpus, const BatchOptions& options)
    : source_{corpus.source.get(), corpus.source_opening}, target_{corpus.target.get(), corpus.target_opening} {
  if (!corpus.target) {
    throw InputError("{} has no translations, so no loss can be computed. Prepare it without --only-source.",
                     corpus.source->info().path.string());
  }
  collect(options);
  sort_by_length(options);
}

void SentencePairs::append(MicroBatch& batch, int64_t index, std::optional<int32_t> start, uint64_t source_key,
                           uint64_t target_key) const {
  const Pair& pair = pairs_[index];
  const Range source{pair.source_begin, pair.source_begin + pair.source_length};
  const Range target{pair.target_begin, pair.target_begin + pair.target_length};
  source_.append(source, batch.source, batch.source_offsets);
  target_.append(target, batch.targets, batch.offsets);
  append_dropout_keys(source_key, source, batch.source_dropout_keys);
  append_dropout_keys(target_key, target, batch.dropout_keys);
  batch.inputs.push_back(start.value_or(batch.targets.back()));
  batch.inputs.insert(batch.inputs.end(), batch.targets.end() - target.size(), batch.targets.end() - 1);
}

void SentencePairs::Side::append(Range sentence, std::vector<int32_t>& ids, std::vector<int32_t>& offsets) const {
  const CorpusInfo& info = text->info();
  const int64_t stored = sentence.size() - added();
  if (opening) ids.push_back(*opening);
  ids.resize(ids.size() + stored);
  text->read_tokens(sentence.begin, std::span(ids).last(stored));
  offsets.push_back(static_cast<int32_t>(ids.size()));
  const int32_t end = *(ids.end() - std::min(closing_tokens(*info.tokenizer), stored));
  if (end == info.vocabulary.eos_id) return;
  throw InputError("{}: the sentence at token {} ends with the id {}, but each must end with </s>, which is {}.",
                   info.path.string(), sentence.begin, end, info.vocabulary.eos_id);
}

// Why the sentence of this line cannot be used; empty if it can.
std::string SentencePairs::objection(const BatchOptions& options, bool is_source, int64_t line, int64_t length) const {
  const Side& stored = is_source ? source_ : target_;
  const Path& path = stored.text->info().path;
  if (length == stored.added())
    throw InputError("{}: line {} has no tokens, but each must end with </s>.", path.string(), line);
  const int64_t positions =
      std::min<int64_t>(is_source ? options.max_source_positions : options.max_positions, INT32_MAX);
  const bool by_tokens = options.max_tokens > 0 && options.max_tokens < positions;
  const int64_t limit = by_tokens ? options.max_tokens : positions;
  if (length <= limit) return "";
  const char* side = is_source ? "source" : "target";
  return fmt::format("{}: the {} of line {} has {} tokens, but {} is {}", path.string(), side, line, length,
                     by_tokens ? "--max-tokens" : fmt::format("--max-{}-positions", side), limit);
}

void SentencePairs::collect(const BatchOptions& options) {
  constexpr int64_t step = 1 << 16;
  const int64_t lines = source_.text->info().documents;
  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  std::string problem;
  for (int64_t first = 0; first < lines; first += step) {
    sources.resize(std::min(step, lines - first) + 1);
    targets.resize(sources.size());
    source_.text->read_offsets(first, sources);
    target_.text->read_offsets(first, targets);
    for (int64_t i = 1; i < std::ssize(sources); ++i) {
      const int64_t source_length = sources[i] - sources[i - 1] + source_.added();
      const int64_t target_length = targets[i] - targets[i - 1] + target_.added();
      problem = objection(options, true, first + i, source_length);
      if (problem.empty()) problem = objection(options, false, first + i, target_length);
      if (problem.empty()) {
        pairs_.push_back(
            {sources[i - 1], targets[i - 1], static_cast<int32_t>(source_length), static_cast<int32_t>(target_length)});
      } else if (!options.skip_invalid_size) {
        throw InputError("{}. Raise that, or skip such pairs with --skip-invalid-size-inputs-valid-test.", problem);
      }
    }
  }
  if (pairs_.empty()) throw InputError("{}, and no other pair fits either. Raise that.", problem);
}

// No two pairs compare equal, so the order is the same with any standard library.
void SentencePairs::sort_by_length(const BatchOptions& options) {
  const uint64_t key = stream_key(options, RandomStream::ties, 0);
  uint64_t comparisons = 0;
  std::sort(pairs_.begin(), pairs_.end(), [&](const Pair& a, const Pair& b) {
    if (++comparisons % (1U << 20) == 0) activity::tick();
    if (a.source_length != b.source_length) return a.source_length < b.source_length;
    if (a.target_length != b.target_length) return a.target_length < b.target_length;
    if (!options.shuffle) return a.source_begin < b.source_begin;
    return keyed_random(key, a.source_begin) < keyed_random(key, b.source_begin);
  });
}

}  // namespace weft
