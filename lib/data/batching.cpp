#include "data/batching.hpp"

namespace weft {
namespace {

// Leaves out documents of no tokens, which only other programs write.
template <class Visit>
void for_each_document(const Corpus& corpus, const Visit& visit) {
  constexpr int64_t step = 1 << 16;
  std::vector<int64_t> offsets;
  for (int64_t first = 0; first < corpus.info().documents; first += step) {
    offsets.resize(std::min(step, corpus.info().documents - first) + 1);
    corpus.read_offsets(first, offsets);
    for (size_t i = 1; i < offsets.size(); ++i) {
      if (offsets[i] > offsets[i - 1]) visit(Range{offsets[i - 1], offsets[i]});
    }
  }
}

}  // namespace

std::vector<Range> cut_at_documents(const Corpus& corpus, BreakMode mode, int64_t tokens_per_sample) {
  std::vector<Range> samples;
  Range open;
  const auto start_at = [&](int64_t token) {
    if (!open.empty()) samples.push_back(open);
    open = {token, token};
  };
  for_each_document(corpus, [&](Range document) {
    if (mode == BreakMode::complete_doc && document.size() == 1) return start_at(document.end);
    if (mode == BreakMode::eos || open.size() + document.size() > tokens_per_sample) start_at(document.begin);
    open.end = document.end;
  });
  start_at(corpus.info().tokens);
  return samples;
}

bool batch_fits(const BatchOptions& options, int64_t samples, int64_t longest) {
  return (options.batch_size == 0 || samples <= options.batch_size) &&
         (options.max_tokens == 0 || samples * longest <= options.max_tokens);
}

int64_t trim_to_multiple(const BatchOptions& options, int64_t samples) {
  const int64_t multiple = options.required_batch_size_multiple;
  return samples < multiple ? samples : samples / multiple * multiple;
}

std::vector<int64_t> batch_starts(const std::vector<Range>& samples, const BatchOptions& options) {
  std::vector<int64_t> starts{0};
  while (starts.back() < std::ssize(samples)) {
    const int64_t first = starts.back();
    int64_t longest = samples[first].size();
    int64_t count = 1;
    for (; first + count < std::ssize(samples); ++count) {
      longest = std::max(longest, samples[first + count].size());
      if (!batch_fits(options, count + 1, longest)) break;
    }
    starts.push_back(first + trim_to_multiple(options, count));
  }
  return starts;
}

}  // namespace weft
