#pragma once

#include <optional>

#include "batch/micro_batch.hpp"
#include "corpus/corpus.hpp"

namespace weft {

// From a language model's sample to its inputs and targets. The sample is the target, and the input is one token
// behind it. With a start token, that is the first input of each document, in place of the token before.
// A corpus with /scored has its own start tokens, and the first token of a document never counts in its loss.
struct SampleReader {
  // For a sample that begins a document: without a start token that the document has itself.
  Range without_own_start(Range sample) const;

  // With `at_start`, nothing before the sample is read: it opens with the start token, or else the end-of-text token.
  void append(MicroBatch& batch, Range sample, bool at_start) const;

  // The sample cut where documents begin, each part with whether it begins one.
  std::vector<std::pair<Range, bool>> by_document(Range sample) const;

  const Corpus& corpus;
  std::optional<int32_t> start_token;
};

}  // namespace weft
