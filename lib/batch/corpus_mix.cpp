#include "batch/corpus_mix.hpp"

#include <algorithm>
#include <cmath>

#include "batch/batching.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"

namespace weft {
namespace {

// Weights are integers that add up to about this, so that all hosts draw alike. A credit then fits in 60 bits.
constexpr double kWeightScale = 0x1p28;
constexpr int64_t kSamplesInATick = 1 << 12;
constexpr int64_t kSurveyedBatches = 1024;

bool is_before(BatchPlace a, BatchPlace b) {
  return std::pair(a.epoch, a.index) < std::pair(b.epoch, b.index);
}

std::vector<int32_t> scored_by_sample(const Corpus& corpus, const SamplePlan& plan) {
  std::vector<int32_t> scored(plan.samples());
  std::vector<uint8_t> marks;
  for (int64_t number = 0; number < plan.samples(); ++number) {
    if (number % kSamplesInATick == 0) activity::tick();
    const Range sample = plan.sample_at(number);
    marks.resize(sample.size());
    corpus.read_scored(sample.begin, marks);
    scored[number] = static_cast<int32_t>(sample.size() - std::ranges::count(marks, 0));
  }
  return scored;
}

}  // namespace

CorpusMix::CorpusMix(const std::vector<Member>& members, const BatchOptions& options) {
  const double largest = std::ranges::max(members, {}, &Member::weight).weight;
  double sum = 0;
  for (const Member& member : members) sum += member.weight / largest;
  for (const Member& member : members) {
    const int64_t weight = std::llround(member.weight / largest / sum * kWeightScale);
    add_source(member, options, member.weight > 0 ? std::max<int64_t>(weight, 1) : 0);
  }
  set_limits(options);
  set_work();
  resume({}, {});

  Cursor cursor = start_;
  const int64_t surveyed = std::min(batches_, kSurveyedBatches);
  int64_t tokens = 0;
  for (int64_t batch = 0; batch < surveyed; ++batch) tokens += step(cursor, nullptr);
  mean_batch_tokens_ = static_cast<double>(tokens) / static_cast<double>(surveyed);
}

void CorpusMix::add_source(const Member& member, BatchOptions options, int64_t weight) {
  const CorpusInfo& info = member.corpus->info();
  options.seed = keyed_random(options.seed, info.digest);
  options.skip_invalid_size = member.skip_invalid_size;
  Source& source = sources_.emplace_back(Source{.options = options});
  CorpusPlace& place = start_.places.emplace_back(CorpusPlace{.digest = info.digest, .weight = weight});
  if (weight == 0) return;

  source.plan = plan_language_modeling(*member.corpus, options);
  place.samples = source.plan->samples();
  weights_ += weight;
  batches_ += source.plan->size();
  skipped_ += source.plan->skipped_samples();
  if (info.has_scored) source.scored = scored_by_sample(*member.corpus, *source.plan);
  if (!info.has_scored && options.break_mode == BreakMode::none) {
    source.tokens = info.tokens;
  } else {
    for (int64_t number = 0; number < place.samples; ++number)
      source.tokens += info.has_scored ? source.scored[number] : source.plan->sample_at(number).size();
  }
  if (source.tokens > 0) return;
  throw InputError(
      "no token of {} counts in the loss, once the samples that are too long are skipped. Raise --max-tokens or "
      "--max-target-positions.",
      info.path.string());
}

// With conversations a micro-batch has their capacity. Otherwise it has --batch-size samples, within --max-tokens.
void CorpusMix::set_limits(const BatchOptions& options) {
  int64_t shortest = INT64_MAX;
  int64_t samples = 0;
  int64_t parts = 1;
  int64_t apart = 0;  // the sequences of each corpus's own fullest micro-batch
  for (const Source& source : sources_) {
    if (!source.plan) continue;
    shortest = std::min(shortest, source.plan->sample_at(0).size());
    samples += source.plan->samples();
    apart += source.plan->size() > 1 ? source.plan->limits().sequences : INT32_MAX;
    parts = std::max(parts, source.plan->most_parts());
    capacity_ = std::max(capacity_, source.plan->capacity());
    limits_.length = std::max(limits_.length, source.plan->limits().length);
    limits_.has_loss_weights |= source.plan->limits().has_loss_weights;
  }
  int64_t room = options.max_tokens > 0 ? options.max_tokens : INT64_MAX;
  if (capacity_ > 0) room = capacity_ = std::max(capacity_, limits_.length);
  most_samples_ = std::min(samples, room / shortest);
  // Buffers for a micro-batch of nothing but the shortest conversation would be wasted.
  if (capacity_ > 0) most_samples_ = std::min(most_samples_, apart);
  if (capacity_ == 0 && options.batch_size > 0)
    most_samples_ = std::min(most_samples_, trim_to_multiple(options, options.batch_size));
  if (capacity_ == 0 && options.break_mode == BreakMode::none)
    most_samples_ = trim_to_multiple(options, std::min(most_samples_, room / limits_.length));
  limits_.tokens = std::min(room, most_samples_ * limits_.length);
  check_batch_limits(limits_);
  limits_.sequences = std::min(limits_.tokens, most_samples_ * parts);
}

void CorpusMix::set_work() {
  double inputs = 0;  // for each token in the loss
  double lengths = 0;
  for (size_t corpus = 0; corpus < sources_.size(); ++corpus) {
    const SamplePlan* plan = sources_[corpus].plan.get();
    if (plan == nullptr) continue;
    const double own = share_of(corpus) / plan->work().scored_share;
    inputs += own;
    lengths += own * static_cast<double>(plan->work().length_within(plan->limits()));
  }
  work_ = {std::min(1 / inputs, 1.0), std::llround(lengths / inputs)};
}

double CorpusMix::share_of(size_t corpus) const {
  return static_cast<double>(start_.places[corpus].weight) / static_cast<double>(weights_);
}

void CorpusMix::begin_documents_with(std::optional<int32_t> token) {
  for (const Source& source : sources_) {
    if (source.plan) source.plan->begin_documents_with(token);
  }
}

// Credits are kept only with the weights that they were earned under.
void CorpusMix::resume(BatchPlace next, const std::vector<CorpusPlace>& saved, int64_t skipped) {
  absent_ = saved;
  start_.heads.assign(sources_.size(), {});
  bool has_same_weights = true;
  for (size_t corpus = 0; corpus < sources_.size(); ++corpus) {
    CorpusPlace& place = start_.places[corpus];
    const auto found = std::ranges::find(saved, place.digest, &CorpusPlace::digest);
    const CorpusPlace before = found != saved.end() ? *found : CorpusPlace{};
    std::erase_if(absent_, [&](const CorpusPlace& other) { return other.digest == place.digest; });
    has_same_weights &= before.weight == place.weight;
    if (!sources_[corpus].plan) place.samples = before.samples;
    place.epoch = before.epoch;
    place.sample = before.sample;
    place.credit = before.credit;
    if (before.samples != place.samples) {
      const double done = static_cast<double>(before.sample) / static_cast<double>(before.samples);
      place.sample = std::min(static_cast<int64_t>(done * static_cast<double>(place.samples)), place.samples - 1);
    }
    if (sources_[corpus].plan) start_.heads[corpus] = head_of(corpus, place);
  }
  for (CorpusPlace& place : start_.places) place.credit = has_same_weights ? place.credit : 0;
  for (CorpusPlace& place : absent_) place.weight = place.credit = 0;
  for (int64_t batch = 0; batch < skipped; ++batch) {
    step(start_, nullptr);
    activity::tick();
  }
  start_.next = wrapped(next);
  loading_.cursor = saving_.cursor = start_;
}

void CorpusMix::load(MicroBatch& batch, int64_t epoch, int64_t index) const {
  begin_batch(batch, index, size());
  batch.tokens_by_corpus.resize(sources_.size());
  const std::scoped_lock lock(loading_.mutex);
  if (is_before({epoch, index}, loading_.cursor.next)) {  // as in an audit, which stays within the update
    const std::scoped_lock saved(saving_.mutex);
    loading_.cursor = saving_.cursor;
  }
  seek(loading_.cursor, {epoch, index});
  Cursor after = loading_.cursor;  // a failed read must not leave it in the middle of a micro-batch
  step(after, &batch);
  loading_.cursor = std::move(after);
}

std::vector<CorpusPlace> CorpusMix::places_before(BatchPlace next) const {
  const std::scoped_lock lock(saving_.mutex);
  seek(saving_.cursor, wrapped(next));
  std::vector<CorpusPlace> places = saving_.cursor.places;
  places.insert(places.end(), absent_.begin(), absent_.end());
  return places;
}

CorpusMix::Head CorpusMix::head_of(size_t corpus, const CorpusPlace& place) const {
  const Source& source = sources_[corpus];
  const int64_t number = shuffled(source.options, place.sample, place.samples, place.epoch);
  const int64_t inputs = source.plan->sample_at(number).size();
  return {number, inputs, source.scored.empty() ? inputs : source.scored[number]};
}

// Of the corpora that are not ahead of their share, the one that will first be owed all of its next sample. Resumed
// runs depend on this choice.
size_t CorpusMix::next_corpus(const Cursor& cursor) const {
  size_t chosen = 0;
  std::pair<bool, int64_t> least{true, INT64_MAX};
  for (size_t corpus = 0; corpus < sources_.size(); ++corpus) {
    const CorpusPlace& place = cursor.places[corpus];
    if (place.weight == 0) continue;
    const std::pair turn{place.credit < 0, (cursor.heads[corpus].scored * weights_ - place.credit) / place.weight};
    if (turn >= least) continue;
    least = turn;
    chosen = corpus;
  }
  return chosen;
}

// Passes one micro-batch, and appends it to `batch` if that is given. Returns its tokens in the loss.
int64_t CorpusMix::step(Cursor& cursor, MicroBatch* batch) const {
  int64_t inputs = 0;
  int64_t scored = 0;
  for (int64_t count = 0; count < most_samples_; ++count) {
    const size_t corpus = next_corpus(cursor);
    const Head head = cursor.heads[corpus];
    if (inputs + head.inputs > limits_.tokens) break;
    inputs += head.inputs;
    scored += head.scored;
    CorpusPlace& place = cursor.places[corpus];
    if (batch != nullptr) {
      const int64_t first = batch->tokens();
      sources_[corpus].plan->append_sample(*batch, place.epoch, head.number);
      int64_t counted = batch->tokens() - first;
      if (limits_.has_loss_weights) {
        batch->loss_weights.resize(batch->tokens(), 1);
        counted -= std::ranges::count(std::span(batch->loss_weights).subspan(first), 0);
      }
      batch->tokens_by_corpus[corpus] += counted;
    }
    for (CorpusPlace& each : cursor.places) each.credit += head.scored * each.weight;
    place.credit -= head.scored * weights_;
    if (++place.sample == place.samples) {
      place.sample = 0;
      ++place.epoch;
    }
    cursor.heads[corpus] = head_of(corpus, place);
  }
  cursor.next = wrapped({cursor.next.epoch, cursor.next.index + 1});
  return scored;
}

void CorpusMix::seek(Cursor& cursor, BatchPlace place) const {
  if (is_before(place, start_.next)) throw Error("a mix cannot go back before the micro-batch that it resumed at");
  if (is_before(place, cursor.next)) cursor = start_;
  while (cursor.next != place) step(cursor, nullptr);
}

BatchPlace CorpusMix::wrapped(BatchPlace place) const {
  return place.index < batches_ ? place : BatchPlace{place.epoch + 1, 0};
}

}  // namespace weft
