#include <cstdio>

#include "app/cluster_flags.hpp"
#include "app/command.hpp"
#include "app/plan_report.hpp"
#include "app/train_flags.hpp"
#include "core/log.hpp"
#include "data/batching.hpp"
#include "train/training_data.hpp"

namespace weft {
namespace {

// The most that these options could make of any corpus.
BatchLimits limits_without_data(const BatchOptions& batches, const ModelConfig& model) {
  const bool one_length = !model.encoder && batches.break_mode == BreakMode::none;
  int64_t length = one_length ? batches.tokens_per_sample : model.max_positions;
  if (model.encoder) length = std::max(length, model.encoder->max_positions);
  if (one_length && (length > model.max_positions || (batches.max_tokens > 0 && length > batches.max_tokens))) {
    throw InputError("--tokens-per-sample {} is more than --max-tokens or --max-target-positions. Lower it.", length);
  }
  int64_t sequences = batches.batch_size > 0 ? batches.batch_size : batches.max_tokens;
  if (batches.max_tokens > 0) {
    length = std::min(length, batches.max_tokens);
    sequences = std::min(sequences, one_length ? batches.max_tokens / length : batches.max_tokens);
  }
  sequences = trim_to_multiple(batches, sequences);
  const int64_t tokens = sequences * length;
  return {batches.max_tokens > 0 ? std::min(tokens, batches.max_tokens) : tokens, sequences, length};
}

RunShape shape_without_data(const TrainOptions& options, int64_t vocab_size) {
  const BatchOptions& batches = options.data.batches;
  const ModelConfig model = options.model_for({.size = vocab_size});
  const BatchLimits train = limits_without_data(batches, model);
  if (options.validation.disable_validation) return {options, model, train, train.tokens};
  const BatchLimits valid = limits_without_data(with_validation_sizes(batches, options.data), model);
  const BatchLimits most = covering(train, valid);
  RunShape shape(options, model, most, train.tokens);
  if (options.bleu.eval_bleu && model.encoder) {
    shape.search.emplace(options.bleu.beam, model, std::min(valid.length, model.encoder->max_positions), 0,
                         most.tokens);
  }
  return shape;
}

class PlanCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("The cluster and the answer", Flags::Scope::job);
    cluster_.declare(flags);
    flags.add("vocab-size", vocab_size_, "Plan for this many ids, without reading DATA.", {2, 0x1p31 - 1});
    flags.add("json", json_, "One JSON object in place of the tables.");
    train_.declare(flags);
  }

  void check(Flags& flags) override {
    if (!flags.given("data")) flags.require("vocab-size", "the number of ids (or give DATA)");
    flags.note_unless(!vocab_size_, {"data"}, "beside --vocab-size: the plan is for any corpus with that many ids");
    train_.check(flags);
    cluster_.check(flags, train_.options.backend);
    log::use_standard_error();
  }

  int run(const Job& job) override {
    train_.open_start_model(job);
    const TrainOptions& options = train_.options;
    std::optional<TrainingData> data;
    if (!vocab_size_) data.emplace(options, job.world);
    const Cluster cluster = cluster_.cluster(job.world, options.backend);
    job.world.on_root([&] {
      const RunShape shape = data ? RunShape(options, *data) : shape_without_data(options, *vocab_size_);
      const PlanReport report(shape, Planner(cluster), cluster_.rates(cluster, options.backend.dtype),
                              cluster_.utilization(cluster));
      std::fputs((json_ ? report.json() : report.text()).c_str(), stdout);
    });
    return 0;
  }

 private:
  TrainFlags train_;
  ClusterFlags cluster_;
  std::optional<int64_t> vocab_size_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_plan_command() {
  return std::make_unique<PlanCommand>();
}

}  // namespace weft
