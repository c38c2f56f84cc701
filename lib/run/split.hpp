#pragma once

#include <memory>
#include <string>

#include "batch/batch_plan.hpp"
#include "comm/world.hpp"
#include "corpus/parallel_corpus.hpp"
#include "interop/description.hpp"

namespace weft {

class CorpusMix;

// One split of DATA for either task, and its micro-batches. A language model's text is a target with no source.
struct Split {
  // `languages` is given for translation.
  Split(const Path& data, std::string split_name, const std::optional<Languages>& languages);

  // Throws InputError if there is no target.
  const CorpusInfo& info() const;
  std::optional<Vocabulary> source_vocabulary() const;
  Tokenizers tokenizers() const;
  std::vector<const Corpus*> targets() const;  // that of `text`, and those mixed with it

  // A model's tokenizers, with the split's where it has only a dictionary, or nothing.
  Tokenizers complete(Tokenizers own) const;
  uint64_t digest() const;

  // Logs how many samples it skips. A language model reads, but does not score, `context` tokens of each.
  void make_plan(const BatchOptions& options, int64_t context = 0);
  void warn_of_skipped(const BatchOptions& options) const;

  // Throws InputError unless ids mean the same here as in `owner`, which has this model and these tokenizers.
  void check_ids(const ModelSpec& model, const Tokenizers& owners_tokenizers, const Path& owner) const;

  // Collective. Throws unless all ranks read the same tokens.
  void check_same_on_all_ranks(const World& world) const;

  std::string name;
  std::string whole;  // the subset, if this is one of its several pairs of languages or corpora
  ParallelCorpus text;
  std::vector<ParallelCorpus> further_pairs;  // or corpora, that training mixes with `text`. All have one vocabulary.
  std::optional<int64_t> mixed_tokens;        // the target tokens in an average epoch of such a mix
  std::unique_ptr<BatchPlan> plan;
  CorpusMix* mix = nullptr;  // the plan, with --data-weights
};

bool has_split(const Path& data, const std::string& name, const std::optional<Languages>& languages);

}  // namespace weft
