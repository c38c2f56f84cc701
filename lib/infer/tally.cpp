#include "infer/tally.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

namespace weft {
namespace {

// All that a rank contributes, as integers for one all-reduce.
struct Message {
  std::array<ExactSum, 4> sums;
  int64_t faults;
  int64_t tokens;
  int64_t inputs;
  int64_t sequences;
  int64_t batches;
  int64_t stop_votes;
  int64_t save_votes;
  int64_t failed_feeds;
  ExactSum balance_loss;
};

constexpr int64_t kOnDevice = 4 * ExactSum::kLimbs + 1;  // the first two fields

}  // namespace

Tally::Tally(Device& device, Arena& arena, bool by_sentence)
    : device_(device),
      by_sentence_(by_sentence),
      sums_(arena.take(Use::scratch, DType::i64, 1, kOnDevice)),
      on_host_(arena.take(Use::scratch, DType::i64, 1, kOnDevice, Memory::pinned)) {}

void Tally::clear() {
  device_.zero(sums_);
  counts_ = {};
  experts_ = {};
}

void Tally::count(const MicroBatch& batch, ContextGroup group) {
  counts_.inputs += group.own_part(batch.tokens()).size();
  if (group.place() > 0) return;
  counts_.tokens += batch.scored_tokens();
  counts_.sequences += batch.sequences();
  counts_.batches += batch.tokens() > 0 ? 1 : 0;
  std::vector<int64_t>& by_corpus = counts_.tokens_by_corpus;
  by_corpus.resize(std::max(by_corpus.size(), batch.tokens_by_corpus.size()));
  std::ranges::transform(batch.tokens_by_corpus, by_corpus, by_corpus.begin(), std::plus());
}

Totals Tally::reduce(const World& world, const BatchFeed& feed, Votes votes) const {
  device_.download(on_host_.data, sums_);
  device_.synchronize();
  Message mine{{},
               0,
               counts_.tokens,
               counts_.inputs,
               counts_.sequences,
               counts_.batches,
               votes.stop ? 1 : 0,
               votes.save ? 1 : 0,
               feed.failed() ? 1 : 0,
               experts_.balance_loss};
  std::memcpy(static_cast<void*>(&mine), on_host_.data, on_host_.bytes());
  for (ExactSum& sum : mine.sums) sum.carry();
  mine.balance_loss.carry();
  auto words = std::bit_cast<std::array<int64_t, sizeof(Message) / sizeof(int64_t)>>(mine);
  std::vector<int64_t> sent(words.begin(), words.end());  // then the tokens of each corpus, and of each expert
  sent.insert(sent.end(), counts_.tokens_by_corpus.begin(), counts_.tokens_by_corpus.end());
  sent.resize(words.size() + feed.plan().corpora());
  const int64_t load_begin = std::ssize(sent);
  sent.insert(sent.end(), experts_.load.begin(), experts_.load.end());
  world.all().all_reduce(std::span<int64_t>(sent), Communicator::Op::sum);
  std::copy_n(sent.begin(), words.size(), words.begin());
  const auto all = std::bit_cast<Message>(words);
  if (all.failed_feeds > 0) world.together([&] { feed.rethrow(); });
  return {.loss = all.sums[0].value(),
          .nll_loss = all.sums[1].value(),
          .z_loss = all.sums[2].value(),
          .squared_norm = all.sums[3].value(),
          .tokens = all.tokens,
          .inputs = all.inputs,
          .sequences = all.sequences,
          .batches = all.batches,
          .faults = all.faults,
          .stop_votes = all.stop_votes,
          .save_votes = all.save_votes,
          .by_sentence = by_sentence_,
          .tokens_by_corpus = std::vector(sent.begin() + std::ssize(words), sent.begin() + load_begin),
          .balance_loss = all.balance_loss.value(),
          .expert_load = std::vector(sent.begin() + load_begin, sent.end())};
}

Totals Tally::within(const Communicator& ranks) const {
  ExactSum squares;
  std::memcpy(squares.limbs.data(), on_host_.as<int64_t>() + ptrdiff_t{3} * ExactSum::kLimbs, sizeof(squares.limbs));
  squares.carry();
  ranks.all_reduce(std::span<int64_t>(squares.limbs), Communicator::Op::sum);
  return {.squared_norm = squares.value(),
          .tokens = ranks.reduced(counts_.tokens, Communicator::Op::sum),
          .sequences = ranks.reduced(counts_.sequences, Communicator::Op::sum),
          .by_sentence = by_sentence_};
}

}  // namespace weft
