#pragma once

#include <functional>

#include "corpus/corpus.hpp"
#include "health/stop_vote.hpp"
#include "infer/beam.hpp"
#include "shard/sharded_model.hpp"

namespace weft {

// How a search is made, and how much one batch of it may hold. Nothing in it depends on the ranks.
struct SearchPlan {
  // A limit of 0 is none; with neither, a batch is as large as a cache of a fixed size allows.
  SearchPlan(const BeamOptions& beam_options, const ModelSpec& spec, int64_t longest_source, int64_t batch_size,
             int64_t max_tokens);

  // Makes a model's buffers large enough for the search too.
  void extend(ModelUse& use) const;

  BeamOptions options;
  int64_t source_length;
  int64_t source_tokens;
  int64_t target_length;  // with its </s>
  int64_t sentences;
  int64_t cache_rows;
};

struct Sentence {
  int64_t number = 0;        // its line, from 0
  std::vector<int32_t> ids;  // with the closing </s>

  std::span<const int32_t> words() const { return std::span(ids).first(ids.size() - 1); }
};

// How many sentences to give to Translator::translate at once, so that all ranks have work and memory is bounded.
inline constexpr int64_t kSentencesAtOnce = 1 << 16;

// `opening` is put before its tokens.
Sentence read_sentence(const Corpus& corpus, int64_t number, std::optional<int32_t> opening = {});

// Beam search with a key/value cache, over all ranks. Sentences of similar length are batched, and batches go to the
// ranks in turn, so a sentence's result is the same on any number of them.
class Translator {
 public:
  // Only takes buffers, so the arena may be one that counts.
  Translator(const SearchPlan& plan, ShardedModel& model, Device& device, Arena& arena);

  int64_t longest_source() const { return plan_.source_length; }

  // Takes the start token and the forced token from the search for another target language.
  void begin_as(const BeamOptions& search) {
    plan_.options.start_id = search.start_id;
    plan_.options.forced_id = search.forced_id;
  }

  // Collective, with the same sentences on all ranks. One rank calls `done` for each, with at least one hypothesis.
  // Returns false if the ranks voted to stop on the way.
  using Done = std::function<void(const Sentence&, const std::vector<Hypothesis>&)>;
  bool translate(std::vector<Sentence> sentences, const Mesh& mesh, const Done& done, StopVote* stop = nullptr);

 private:
  std::vector<std::span<const Sentence>> form_batches(std::span<const Sentence> sorted) const;
  std::vector<Beam> search(std::span<const Sentence> batch, const Mesh& mesh);
  void take_step(const BeamStep& step);
  int64_t max_length(const Sentence& sentence) const;

  SearchPlan plan_;
  ShardedModel& model_;
  Device& device_;
  TopTokens top_;
  TopTokens on_host_;
};

}  // namespace weft
