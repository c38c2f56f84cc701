#include "infer/translator.hpp"

#include <algorithm>
#include <array>

#include "core/activity.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kDefaultCacheRows = 1 << 16;
constexpr int64_t kDefaultSentences = 128;
constexpr int64_t kDefaultSourceTokens = 4096;

TopTokens take_top(Arena& arena, int64_t rows, int64_t choices, Memory memory) {
  return {arena.take(Use::scratch, DType::i32, rows, choices, memory),
          arena.take(Use::scratch, DType::f32, rows, choices + 1, memory)};
}

}  // namespace

SearchPlan::SearchPlan(const BeamOptions& beam_options, const ModelSpec& spec, int64_t longest_source,
                       int64_t batch_size, int64_t max_tokens)
    : options(beam_options),
      source_length(longest_source),
      source_tokens(std::max(longest_source, max_tokens > 0 ? max_tokens : kDefaultSourceTokens)),
      target_length(options.max_length(longest_source, spec.decoder.max_positions) + 1),
      sentences(std::min(batch_size > 0 ? batch_size : kDefaultSentences, source_tokens)),
      cache_rows(sentences * options.beam * target_length) {
  // The few sentences that need more than the default length make smaller batches, and no larger cache.
  if (!options.has_given_length) cache_rows = std::min(cache_rows, sentences * options.beam * (options.max_len_b + 1));
  if (batch_size == 0) cache_rows = std::min(cache_rows, kDefaultCacheRows);
  cache_rows = std::max(cache_rows, options.beam * target_length);
  if (cache_rows > INT32_MAX) {
    throw InputError("a batch of the search would have {} tokens, more than 2^31 - 1. Lower --batch-size or --beam.",
                     cache_rows);
  }
}

void SearchPlan::extend(ModelUse& use) const {
  BatchLimits& limits = use.limits;
  limits.sequences = std::max(limits.sequences, sentences * options.beam);
  use.search_rows = std::max(source_tokens, sentences * options.beam);
  limits.tokens = std::max(limits.tokens, use.search_rows);
  limits.length = std::max({limits.length, source_length, target_length});
  use.beam_rows = cache_rows;
}

Sentence read_sentence(const Corpus& corpus, int64_t number, std::optional<int32_t> opening) {
  std::array<int64_t, 2> ends{};
  corpus.read_offsets(number, ends);
  if (ends[1] <= ends[0]) {
    throw InputError("{}: line {} has no tokens, but each must end with </s>.", corpus.info().path.string(),
                     number + 1);
  }
  if (ends[1] - ends[0] > limits::kSequenceTokens) {
    throw InputError("{}: line {} has more than {} tokens. Split it.", corpus.info().path.string(), number + 1,
                     format_count(limits::kSequenceTokens));
  }
  Sentence sentence{number, std::vector<int32_t>(ends[1] - ends[0])};
  corpus.read_tokens(ends[0], sentence.ids);
  if (opening) sentence.ids.insert(sentence.ids.begin(), *opening);
  activity::tick();
  return sentence;
}

Translator::Translator(const SearchPlan& plan, ShardedModel& model, Device& device, Arena& arena)
    : plan_(plan),
      model_(model),
      device_(device),
      top_(take_top(arena, plan.sentences * plan.options.beam,
                    plan.options.choices(model.model.spec().decoder.vocabulary, plan.target_length), Memory::device)),
      on_host_(take_top(arena, top_.ids.rows, top_.ids.cols, Memory::pinned)) {}

int64_t Translator::max_length(const Sentence& sentence) const {
  return plan_.options.max_length(std::ssize(sentence.ids), model_.model.spec().decoder.max_positions);
}

// The first sentence of a batch is its longest.
std::vector<std::span<const Sentence>> Translator::form_batches(std::span<const Sentence> sorted) const {
  std::vector<std::span<const Sentence>> batches;
  while (!sorted.empty()) {
    const int64_t fitting = std::min({plan_.sentences, plan_.source_tokens / std::ssize(sorted.front().ids),
                                      plan_.cache_rows / (plan_.options.beam * (max_length(sorted.front()) + 1))});
    batches.push_back(sorted.first(std::clamp<int64_t>(fitting, 1, std::ssize(sorted))));
    sorted = sorted.subspan(batches.back().size());
  }
  return batches;
}

void Translator::take_step(const BeamStep& step) {
  const int64_t rows = std::ssize(step.tokens);
  const TopTokens top{top_.ids.first_rows(rows), top_.log_probabilities.first_rows(rows)};
  model_.model.decode(top, step, static_cast<float>(plan_.options.sampling.temperature), model_.weights);
  if (rows == 0) return;
  device_.download(on_host_.ids.data, top.ids.flat({0, top.ids.size()}));
  device_.download(on_host_.log_probabilities.data, top.log_probabilities.flat({0, top.log_probabilities.size()}));
  device_.synchronize();
  model_.model.recycle_batches();
}

// The ranks of a group gather weights together, so one that has finished takes empty steps until all have.
std::vector<Beam> Translator::search(std::span<const Sentence> batch, const Mesh& mesh) {
  MicroBatch sources;
  std::vector<Beam> beams;
  std::vector<Beam*> searched;
  beams.reserve(batch.size());
  for (const Sentence& sentence : batch) {
    sources.source.insert(sources.source.end(), sentence.ids.begin(), sentence.ids.end());
    sources.source_offsets.push_back(static_cast<int32_t>(sources.source.size()));
    searched.push_back(&beams.emplace_back(plan_.options, model_.model.spec().decoder.vocabulary, max_length(sentence),
                                           sentence.number));
  }
  model_.model.encode(sources, model_.weights);

  const int64_t choices = top_.ids.cols;
  const std::span ids(on_host_.ids.as<int32_t>(), on_host_.ids.size());
  const std::span values(on_host_.log_probabilities.as<float>(), on_host_.log_probabilities.size());
  BeamStep before{.offsets = std::vector<int32_t>(beams.size())};
  for (int64_t length = 0;; ++length) {
    BeamStep step{.length = length};
    for (int32_t s = 0; s < std::ssize(searched); ++s) {
      const Beam& beam = *searched[s];
      if (beam.size() == 0) continue;
      for (int64_t h = 0; h < beam.size(); ++h) {
        step.tokens.push_back(beam.token(h));
        step.parents.push_back(before.offsets[s] + beam.parent(h));
      }
      step.sentences.push_back(s);
      step.offsets.push_back(static_cast<int32_t>(step.tokens.size()));
    }
    std::erase_if(searched, [](const Beam* beam) { return beam->size() == 0; });
    if (!mesh.shard().any(!searched.empty())) return beams;

    take_step(step);
    for (size_t s = 0; s < searched.size(); ++s) {
      const int64_t rows = searched[s]->size();
      searched[s]->advance(ids.subspan(step.offsets[s] * choices, rows * choices),
                           values.subspan(step.offsets[s] * (choices + 1), rows * (choices + 1)));
    }
    before = std::move(step);
  }
}

bool Translator::translate(std::vector<Sentence> sentences, const Mesh& mesh, const Done& done, StopVote* stop) {
  std::ranges::stable_sort(sentences, std::greater{}, [](const Sentence& sentence) { return sentence.ids.size(); });
  const std::vector<std::span<const Sentence>> batches = form_batches(sentences);
  const size_t ranks = mesh.layout().ranks();
  bool lost = false;
  for (size_t first = 0; first < batches.size(); first += ranks) {
    if (stop != nullptr && stop->agreed_lazily()) return false;
    // Later batches are cheaper, so every other round assigns them to the ranks in reverse order.
    const size_t index = first + (first / ranks % 2 == 0 ? mesh.rank() : ranks - 1 - mesh.rank());
    const std::span<const Sentence> batch = index < batches.size() ? batches[index] : std::span<const Sentence>{};
    const std::vector<Beam> beams = search(batch, mesh);
    for (size_t s = 0; s < batch.size(); ++s) {
      const std::vector<Hypothesis> hypotheses = beams[s].finished();
      lost |= hypotheses.empty();
      if (!hypotheses.empty()) done(batch[s], hypotheses);
    }
    if (batches.size() > 1) log::status(fmt::format("translating: {} of {} batches", first, batches.size()));
  }
  if (stop != nullptr) stop->withdraw();
  if (mesh.world().all().any(lost)) {
    throw SharedError("the model's probabilities are not finite: it has diverged, or overflows this precision.", false);
  }
  return true;
}

}  // namespace weft
