#include <cmath>

#include "plan/planner.hpp"

namespace weft {

RunShape::RunShape(TrainOptions run_options, ModelSpec spec, const BatchLimits& all_limits, int64_t most_tokens)
    : options(std::move(run_options)), model(std::move(spec)), limits(all_limits), batch_tokens(most_tokens) {}

RunShape::RunShape(const TrainOptions& run_options, const TrainingData& data)
    : RunShape(run_options, data.model, data.limits(), data.train().plan->limits().tokens) {
  epoch_batches = data.train().plan->size();
  search = data.search;
  choice_length = data.choice_length;
  work = data.train().plan->work();
  packs_conversations = data.train().plan->capacity() > 0;
  if (packs_conversations) options.data.batches.max_tokens = data.train().plan->capacity();
}

int64_t RunShape::batches(int ranks) const {
  const int64_t asked = first_batches_per_update(options.data, ranks);
  return epoch_batches > 0 ? std::min(asked, epoch_batches) : asked;
}

void RunShape::cut_batches(int64_t per_update, double times) {
  epoch_batches = std::llround(static_cast<double>(epoch_batches) * times);
  if (options.data.tokens_per_update) return;
  options.data.batches_per_update = std::llround(static_cast<double>(per_update) * times);
}

SolverSetup RunShape::setup(UnitSize unit_size, int64_t batches, int ranks) const {
  const int parts = options.context_parallel;
  SolverSetup result{.model = model,
                     .use = {.dtype = options.backend.dtype,
                             .limits = limits,
                             .batches_in_flight = ceil_div(batches * parts, ranks),
                             .recompute = options.solver.recompute,
                             .unit_size = unit_size},
                     .options = options.solver,
                     .batch_tokens = batch_tokens,
                     .search = search};
  result.use.context_parallel = parts;
  result.use.expert_parts = options.solver.expert_parallel;
  if (search && parts > 1)  // each rank searches alone, in the room of its part
    result.search.emplace(search->options, model, search->source_length, 0, ceil_div(limits.tokens, parts));
  if (search) result.search->extend(result.use);
  result.scores_choices = choice_length > 0;
  if (result.scores_choices) {
    result.use.usual_limits = result.use.limits;
    result.use.limits = with_room_for_choices(result.use.limits, choice_length);
  }
  return result;
}

int64_t first_batches_per_update(const DataOptions& data, int ranks) {
  if (data.batches_per_update) return *data.batches_per_update;
  if (!data.tokens_per_update) return ranks * data.update_freq;
  const BatchOptions& batches = data.batches;
  const int64_t of_samples = batches.batch_size * batches.tokens_per_sample;
  return ceil_div(*data.tokens_per_update, batches.max_tokens > 0 ? batches.max_tokens : of_samples);
}

}  // namespace weft
