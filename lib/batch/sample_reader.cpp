#include "batch/sample_reader.hpp"

#include <algorithm>

namespace weft {
namespace {

int64_t start_of(const Corpus& corpus, int64_t document) {
  int64_t offset = 0;
  corpus.read_offsets(document, {&offset, 1});
  return offset;
}

// The places of the tokens in `sample` that begin a document.
std::vector<int64_t> document_starts(const Corpus& corpus, Range sample) {
  constexpr int64_t kStep = 256;
  const int64_t documents = corpus.info().documents;
  int64_t first = 0;
  for (int64_t last = documents; last - first > kStep;) {
    const int64_t middle = first + (last - first) / 2;
    (start_of(corpus, middle) < sample.begin ? first : last) = middle;
  }
  std::vector<int64_t> starts;
  for (; first < documents && (starts.empty() || starts.back() < sample.end); first += kStep) {
    const int64_t count = std::min(kStep, documents - first);
    starts.resize(starts.size() + count);
    corpus.read_offsets(first, std::span(starts).last(count));
  }
  std::erase_if(starts, [&](int64_t start) { return start < sample.begin || start >= sample.end; });
  return starts;
}

// Where one token both begins and ends texts, it stands for an empty document.
bool is_own_start(const SampleReader& reader, int32_t first_token) {
  return first_token == reader.start_token && first_token != reader.corpus.info().vocabulary.eos_id;
}

}  // namespace

Range SampleReader::without_own_start(Range sample) const {
  if (sample.size() < 2) return sample;
  if (corpus.info().has_scored) return {sample.begin + 1, sample.end};
  if (!start_token) return sample;
  int32_t first = 0;
  corpus.read_tokens(sample.begin, {&first, 1});
  return {sample.begin + (is_own_start(*this, first) ? 1 : 0), sample.end};
}

void SampleReader::append(MicroBatch& batch, Range sample, bool at_start) const {
  batch.inputs.resize(batch.tokens() + sample.size());
  batch.targets.resize(batch.inputs.size());
  const std::span inputs = std::span(batch.inputs).last(sample.size());
  const std::span targets = std::span(batch.targets).last(sample.size());
  corpus.read_tokens(sample.begin, targets);
  std::copy(targets.begin(), targets.end() - 1, inputs.begin() + 1);
  inputs[0] = start_token.value_or(corpus.info().vocabulary.eos_id);
  const bool has_scored = corpus.info().has_scored;
  if (has_scored ? sample.begin > 0 : !at_start) corpus.read_tokens(sample.begin - 1, inputs.first(1));
  if (has_scored) {
    batch.loss_weights.resize(batch.inputs.size());
    const std::span weights = std::span(batch.loss_weights).last(sample.size());
    corpus.read_scored(sample.begin, weights);
    for (const int64_t start : document_starts(corpus, sample)) weights[start - sample.begin] = 0;
    return;
  }
  if (!start_token) return;
  for (const int64_t start : document_starts(corpus, sample)) {
    if (!is_own_start(*this, targets[start - sample.begin])) inputs[start - sample.begin] = *start_token;
  }
}

std::vector<std::pair<Range, bool>> SampleReader::by_document(Range sample) const {
  std::vector<std::pair<Range, bool>> parts{{sample, false}};
  for (const int64_t start : document_starts(corpus, sample)) {
    parts.back().first.end = start;
    if (parts.back().first.empty()) parts.pop_back();
    parts.emplace_back(Range{start, sample.end}, true);
  }
  // A document's own start token is no target. If the sample ends with it, it opens the next sample's inputs.
  if (const auto [last, at_start] = parts.back(); start_token && at_start && last.size() == 1) {
    int32_t token = 0;
    corpus.read_tokens(last.begin, {&token, 1});
    if (is_own_start(*this, token)) parts.pop_back();
  }
  return parts;
}

}  // namespace weft
