#include <algorithm>
#include <mutex>

#include "batch/batch_plan.hpp"
#include "batch/batching.hpp"
#include "batch/conversations.hpp"
#include "batch/packing.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kDefaultCapacity = 2048;

// The most inputs that a conversation may have, and the flag that says so.
std::pair<int64_t, const char*> conversation_limit(const BatchOptions& options) {
  std::pair<int64_t, const char*> limit{std::min<int64_t>(options.max_positions, INT32_MAX), "--max-target-positions"};
  if (options.max_tokens > 0 && options.max_tokens < limit.first) limit = {options.max_tokens, "--max-tokens"};
  if (options.has_tokens_per_sample && options.tokens_per_sample <= limit.first)
    limit = {options.tokens_per_sample, "--tokens-per-sample"};
  return limit;
}

// What no flag forbids must fit, so a size that comes from a default gives way to the longest conversation. In
// training, where all ranks wait for the fullest micro-batch, it also grows until they are full.
int64_t capacity_of(const BatchOptions& options, const std::vector<int32_t>& lengths) {
  const int64_t longest = lengths.back();
  if (options.batch_size == 0) {
    if (options.max_tokens > 0) return options.max_tokens;
    const int64_t least = std::max(kDefaultCapacity, longest);
    return options.shuffle ? capacity_that_fills(lengths, least) : least;
  }
  const int64_t of_samples =
      std::max(trim_to_multiple(options, options.batch_size) * options.tokens_per_sample, longest);
  return options.max_tokens > 0 ? std::min(of_samples, options.max_tokens) : of_samples;
}

class PackedPlan final : public SamplePlan {
 public:
  PackedPlan(const Corpus& corpus, const BatchOptions& options) : corpus_(corpus), options_(options) {
    std::vector<Range> inputs = read_conversations();
    uint64_t comparisons = 0;
    std::sort(inputs.begin(), inputs.end(), [&](Range a, Range b) {
      if (++comparisons % (1U << 20) == 0) activity::tick();
      return std::pair(a.size(), a.begin) < std::pair(b.size(), b.begin);
    });
    std::vector<int32_t> lengths;
    lengths.reserve(inputs.size());
    begins_.reserve(inputs.size());
    for (const Range each : inputs) {
      begins_.push_back(each.begin);
      lengths.push_back(static_cast<int32_t>(each.size()));
    }
    inputs = std::vector<Range>();
    limits_ = {.length = lengths.back(), .has_loss_weights = true};
    capacity_ = capacity_of(options, lengths);
    limits_.tokens = std::min(capacity_, tokens_);
    packing_ = Packing(std::move(lengths), capacity_, options.shuffle ? stream_key(options, RandomStream::ties, 0) : 0);
    for (int64_t bin = 0; bin < packing_.bins(); ++bin)
      limits_.sequences = std::max(limits_.sequences, packing_.start_of(bin + 1) - packing_.start_of(bin));
  }

  int64_t size() const override { return packing_.bins(); }

  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override {
    begin_batch(batch, index, size());
    for (const int64_t item : items_of(shuffled(options_, index, size(), epoch), epoch))
      append_sample(batch, epoch, item);
  }

  int64_t samples() const override { return std::ssize(begins_); }
  Range sample_at(int64_t item) const override {
    return {begins_[item] + 1, begins_[item] + 1 + packing_.length_of(item)};
  }

  void append_sample(MicroBatch& batch, int64_t epoch, int64_t item) const override {
    const Range targets = sample_at(item);
    const int64_t tokens = batch.tokens() + targets.size();
    batch.inputs.resize(tokens);
    batch.targets.resize(tokens);
    batch.loss_weights.resize(tokens);
    corpus_.read_tokens(targets.begin - 1, std::span(batch.inputs).last(targets.size()));
    corpus_.read_tokens(targets.begin, std::span(batch.targets).last(targets.size()));
    corpus_.read_scored(targets.begin, std::span(batch.loss_weights).last(targets.size()));
    append_dropout_keys(stream_key(options_, RandomStream::dropout, epoch), targets, batch.dropout_keys);
    batch.offsets.push_back(static_cast<int32_t>(tokens));
    batch.last_places.push_back(targets.end - 1);
  }

  std::string summary() const override {
    std::string text = fmt::format(
        "{} in {} of up to {} tokens, {:.1f}% full. The longest has {} inputs, and {:.1f}% of all {} count in the "
        "loss.",
        count_of(std::ssize(begins_), "conversation"), count_of(size(), "micro-batch"), format_count(capacity_),
        100 * static_cast<double>(tokens_) / static_cast<double>(size()) / static_cast<double>(capacity_),
        format_count(limits_.length), 100 * work_.scored_share, format_count(tokens_));
    if (unscored_ > 0) text += fmt::format(" Left out for having no scored token: {}.", format_count(unscored_));
    if (marks_first_) text += " A first token never counts, though /scored says so, since nothing predicts it.";
    return text;
  }

 private:
  // The inputs of those that are kept.
  std::vector<Range> read_conversations() {
    const int64_t limit = conversation_limit(options_).first;
    std::vector<Range> inputs;
    Conversation longest;
    int64_t scored = 0;
    double squares = 0;
    for_each_conversation(corpus_, [&](const Conversation& each) {
      marks_first_ |= each.marks_first;
      if (each.length > longest.length) longest = each;
      if (each.scored == 0) return void(++unscored_);
      if (each.length > limit) return void(++skipped_);
      inputs.push_back({each.tokens.begin, each.tokens.begin + each.length});
      tokens_ += each.length;
      scored += each.scored;
      squares += static_cast<double>(each.length * each.length);
    });
    if (skipped_ > 0 && (!options_.skip_invalid_size || inputs.empty())) refuse(longest, inputs.empty());
    work_ = {static_cast<double>(scored) / static_cast<double>(tokens_),
             static_cast<int64_t>(squares / static_cast<double>(tokens_))};
    return inputs;
  }

  // Naming the longest gives a cure that works for all.
  [[noreturn]] void refuse(const Conversation& longest, bool are_all) const {
    const auto [limit, flag] = conversation_limit(options_);
    throw InputError(
        "{}: document {} (counting from 0) has {} tokens, of which the model must read {}, but {} is {}. Too long in "
        "all: {} of {}. Raise that, or {}.",
        corpus_.info().path.string(), longest.document, longest.tokens.size(), longest.length, flag, limit,
        format_count(skipped_), count_of(corpus_.info().documents, "document"),
        are_all ? "cut the documents into samples with --no-isolate-documents"
                : "skip them with --skip-invalid-size-inputs-valid-test");
  }

  std::vector<int64_t> items_of(int64_t bin, int64_t epoch) const {
    const std::scoped_lock lock(mutex_);
    if (items_.empty() || (options_.shuffle && epoch != epoch_)) {
      items_ = options_.shuffle ? packing_.exchanged_items(stream_key(options_, RandomStream::ties, epoch))
                                : packing_.items();
      epoch_ = epoch;
    }
    return {items_.begin() + packing_.start_of(bin), items_.begin() + packing_.start_of(bin + 1)};
  }

  const Corpus& corpus_;
  BatchOptions options_;
  std::vector<int64_t> begins_;  // by the packing's item
  Packing packing_;
  int64_t tokens_ = 0;  // the inputs of an epoch
  int64_t unscored_ = 0;
  bool marks_first_ = false;

  // The packing of the epoch that was last asked for.
  mutable std::mutex mutex_;
  mutable std::vector<int64_t> items_;
  mutable int64_t epoch_ = 0;
};

}  // namespace

std::unique_ptr<SamplePlan> plan_conversations(const Corpus& corpus, const BatchOptions& options) {
  auto plan = std::make_unique<PackedPlan>(corpus, options);
  check_batch_limits(plan->limits());
  return plan;
}

}  // namespace weft
