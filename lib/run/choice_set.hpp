#pragma once

#include <string>
#include <vector>

#include "batch/batch_plan.hpp"
#include "comm/world.hpp"
#include "model/spec.hpp"
#include "run/choice_file.hpp"

namespace weft {

// Limits for choices of up to this length, in micro-batches as large as those of a run.
BatchLimits with_room_for_choices(const BatchLimits& run, int64_t length);

// A file of multiple-choice items as micro-batches. Each choice is a sequence, in the order of the file: its context,
// which weighs 0 in the loss, and then its own tokens. The ids are those of lm-evaluation-harness.
class ChoiceSet final : public BatchPlan {
 public:
  // None of these three is collective, and the first two throw InputError.
  explicit ChoiceSet(const Path& path) : path_(path), items_(read_choice_items(path)) {}

  // Gives the limits their length. A sequence that has more than `positions` inputs loses its beginning.
  void encode(const ModelSpec& model, const TokenizerSpec& tokenizer, int64_t positions);

  // Micro-batches hold at least one sequence, and otherwise keep within these tokens and sequences.
  void pack(const BatchLimits& most);

  void check_same_on_all_ranks(const World& world) const;  // collective

  const Path& path() const { return path_; }
  std::string name() const { return path_.stem().string(); }
  const std::vector<ChoiceItem>& items() const { return items_; }
  int64_t choices() const { return std::ssize(sequences_); }
  int64_t first_choice_of(int64_t batch) const { return starts_[batch]; }

  int64_t size() const override { return std::ssize(starts_) - 1; }
  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override;

 private:
  struct Sequence {
    std::vector<int32_t> ids;  // all but the last are inputs
    int64_t scored = 0;        // the last so many

    int64_t inputs() const { return std::ssize(ids) - 1; }
  };
  class Encoder;

  Path path_;
  std::vector<ChoiceItem> items_;
  std::vector<Sequence> sequences_;
  std::vector<int64_t> starts_;  // batch b is sequences [starts_[b], starts_[b + 1])
};

// The files of --valid-choices, between commas, encoded for this model. Not collective.
std::vector<ChoiceSet> open_choice_sets(const std::string& paths, const ModelSpec& model,
                                        const TokenizerSpec& tokenizer);

// The length that a run makes room for, or 0 if it has no such files.
int64_t room_for(const std::vector<ChoiceSet>& sets, const ModelSpec& model);

}  // namespace weft
