#include "batch/batching.hpp"

#include "batch/permutation.hpp"
#include "core/hash.hpp"

namespace weft {

void for_each_document(const Corpus& corpus, const std::function<void(Range, int64_t)>& visit) {
  constexpr int64_t step = 1 << 16;
  std::vector<int64_t> offsets;
  for (int64_t first = 0; first < corpus.info().documents; first += step) {
    offsets.resize(std::min(step, corpus.info().documents - first) + 1);
    corpus.read_offsets(first, offsets);
    for (int64_t i = 1; i < std::ssize(offsets); ++i) {
      if (offsets[i] > offsets[i - 1]) visit({offsets[i - 1], offsets[i]}, first + i - 1);
    }
  }
}

std::vector<Range> cut_at_documents(const Corpus& corpus, BreakMode mode, int64_t tokens_per_sample) {
  std::vector<Range> samples;
  Range open;
  const auto start_at = [&](int64_t token) {
    if (!open.empty()) samples.push_back(open);
    open = {token, token};
  };
  for_each_document(corpus, [&](Range document, int64_t /*number*/) {
    if (mode == BreakMode::complete_doc && document.size() == 1) return start_at(document.end);
    if (mode == BreakMode::eos || open.size() + document.size() > tokens_per_sample) start_at(document.begin);
    open.end = document.end;
  });
  start_at(corpus.info().tokens);
  return samples;
}

int64_t trim_to_multiple(const BatchOptions& options, int64_t samples) {
  const int64_t multiple = options.required_batch_size_multiple;
  return samples < multiple ? samples : samples / multiple * multiple;
}

std::vector<int64_t> batch_starts(int64_t samples, const std::function<int64_t(int64_t)>& length_of,
                                  const BatchOptions& options) {
  std::vector<int64_t> starts{0};
  while (starts.back() < samples) {
    const int64_t first = starts.back();
    int64_t longest = length_of(first);
    int64_t count = 1;
    for (; first + count < samples; ++count) {
      longest = std::max(longest, length_of(first + count));
      if (options.batch_size != 0 && count >= options.batch_size) break;
      if (options.max_tokens != 0 && (count + 1) * longest > options.max_tokens) break;
    }
    starts.push_back(first + trim_to_multiple(options, count));
  }
  return starts;
}

void raise_limits(BatchLimits& limits, const std::vector<int64_t>& starts,
                  const std::function<int64_t(int64_t)>& length_of) {
  for (size_t b = 1; b < starts.size(); ++b) {
    int64_t tokens = 0;
    for (int64_t s = starts[b - 1]; s < starts[b]; ++s) {
      const int64_t length = length_of(s);
      tokens += length;
      limits.length = std::max(limits.length, length);
    }
    limits.tokens = std::max(limits.tokens, tokens);
    limits.sequences = std::max(limits.sequences, starts[b] - starts[b - 1]);
  }
}

void check_batch_options(const BatchOptions& options) {
  const auto at_least = [](const char* flag, int64_t value, int64_t lowest) {
    if (value < lowest) throw InputError("{} is {}, but must be positive.", flag, value);
  };
  at_least("--tokens-per-sample", options.tokens_per_sample, 1);
  at_least("--batch-size", options.batch_size, 0);
  at_least("--max-tokens", options.max_tokens, 0);
  at_least("--required-batch-size-multiple", options.required_batch_size_multiple, 1);
  at_least("--max-source-positions", options.max_source_positions, 1);
  at_least("--max-target-positions", options.max_positions, 1);
  if (options.batch_size == 0 && options.max_tokens == 0) {
    throw InputError("the size of a batch is not set. Give --batch-size or --max-tokens.");
  }
}

void check_batch_limits(const BatchLimits& limits) {
  if (limits.tokens <= INT32_MAX) return;
  throw InputError("a micro-batch would have {} tokens, more than 2^31 - 1. Lower --batch-size or --max-tokens.",
                   limits.tokens);
}

uint64_t stream_key(const BatchOptions& options, RandomStream stream, int64_t epoch) {
  return keyed_random(keyed_random(options.seed, static_cast<uint64_t>(stream)), epoch);
}

int64_t shuffled(const BatchOptions& options, int64_t index, int64_t count, int64_t epoch) {
  return options.shuffle ? Permutation(count, stream_key(options, RandomStream::order, epoch))[index] : index;
}

void begin_batch(MicroBatch& batch, int64_t index, int64_t count) {
  if (index < 0 || index >= count) throw Error("an epoch of {} micro-batches has no number {}", count, index);
  batch.inputs.clear();
  batch.targets.clear();
  batch.dropout_keys.clear();
  batch.offsets.assign(1, 0);
  batch.loss_weights.clear();
  batch.tokens_by_corpus.clear();
  batch.last_places.clear();
  batch.source.clear();
  batch.source_dropout_keys.clear();
  batch.source_offsets.assign(1, 0);
}

void append_dropout_keys(uint64_t key, Range tokens, std::vector<uint32_t>& keys) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    keys.push_back(static_cast<uint32_t>(keyed_random(key, token)));
  }
}

}  // namespace weft
