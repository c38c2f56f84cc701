#include "plan/advice.hpp"

#include <bit>

#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kMostRanks = 1 << 16;
constexpr int64_t kShortestSample = 128;
constexpr double kClearlyFaster = 1.1;

std::optional<Remedy> best_for(const Planner& planner, const Speeds& speeds, const RunShape& asked,
                               const RunShape& run) {
  return best_of(ways_to_fit(planner, speeds, asked, run), planner.cluster());
}

RunShape in_sixteen_bits(RunShape run, const Cluster& cluster) {
  DType& dtype = run.options.backend.dtype;
  if (dtype == DType::f32) dtype = cluster.gpu && cluster.gpu->capability < 80 ? DType::f16 : DType::bf16;
  return run;
}

// One such sample in a micro-batch, and as many tokens in an update as before.
RunShape with_length(const RunShape& asked, int64_t length, int ranks) {
  RunShape run = with_samples(asked, 1, ranks);
  DataOptions& data = run.options.data;
  run.cut_batches(first_batches_per_update(data, ranks),
                  static_cast<double>(run.limits.length) / static_cast<double>(length));
  data.batches.tokens_per_sample = run.batch_tokens = length;
  data.batches.max_tokens = std::min(data.batches.max_tokens, length);
  if (data.max_tokens_valid) data.max_tokens_valid = std::min(*data.max_tokens_valid, length);
  run.limits = {length, 1, length, run.limits.has_loss_weights};
  run.model = run.options.model_for(run.model.decoder.vocabulary);
  run.choice_length = std::min(run.choice_length, run.model.decoder.max_positions);
  return run;
}

// Only running text can be cut anywhere.
std::optional<Remedy> with_shorter_samples(const Planner& planner, const Speeds& speeds, const RunShape& run) {
  if (run.options.translates() || run.packs_conversations || run.options.data.batches.break_mode != BreakMode::none)
    return std::nullopt;
  for (auto length = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(run.limits.length - 1)));
       length >= kShortestSample; length /= 2) {
    const RunShape shorter = with_length(run, length, planner.cluster().ranks());
    const RunShape narrow = in_sixteen_bits(shorter, planner.cluster());
    // A GPU is much faster in 16 bits. On a CPU they are worth asking for only if they make the room.
    const bool on_gpus = planner.cluster().gpu.has_value();
    for (const RunShape* changed : {on_gpus ? &narrow : &shorter, on_gpus ? &shorter : &narrow}) {
      if (can_fit(planner, *changed)) return best_for(planner, speeds, run, *changed);
    }
  }
  return std::nullopt;
}

// The least value in (`fails`, `holds`] for which the condition holds.
int64_t bisect(int64_t fails, int64_t holds, const std::function<bool(int64_t)>& condition) {
  while (holds - fails > 1) {
    const int64_t middle = fails + (holds - fails) / 2;
    (condition(middle) ? holds : fails) = middle;
  }
  return holds;
}

// An update keeps its size on more nodes only if the flags fix it, so that is left as they say.
std::optional<std::pair<int64_t, Remedy>> with_more_nodes(const Planner& planner, const Speeds& speeds,
                                                          const RunShape& run) {
  const auto fits_on = [&](int64_t nodes) { return can_fit(planner.on_nodes(nodes), run); };
  const int64_t most = kMostRanks / planner.cluster().nodes.front().ranks;
  const auto present = std::ssize(planner.cluster().nodes);
  if (most <= present || !fits_on(most)) return std::nullopt;
  int64_t enough = 2 * present;
  while (enough < most && !fits_on(enough)) enough *= 2;
  const int64_t nodes = bisect(enough / 2, std::min(enough, most), fits_on);
  std::optional<Remedy> remedy = recommend(planner.on_nodes(nodes), speeds, run);
  if (!remedy) return std::nullopt;
  return std::pair(nodes, std::move(*remedy));
}

// A run that starts from a model's weights must have all its layers.
std::optional<Remedy> with_fewer_layers(const Planner& planner, const Speeds& speeds, const RunShape& run) {
  if (!run.options.finetune_from_model.empty()) return std::nullopt;
  const auto with_layers = [&](int64_t layers) {
    RunShape smaller = run;
    smaller.model.decoder.blocks.resize(layers);
    return smaller;
  };
  const auto too_many = [&](int64_t layers) { return !can_fit(planner, with_layers(layers)); };
  if (too_many(1)) return std::nullopt;
  return best_for(planner, speeds, run, with_layers(bisect(1, std::ssize(run.model.decoder.blocks), too_many) - 1));
}

}  // namespace

std::optional<Remedy> recommend(const Planner& planner, const Speeds& speeds, const RunShape& run) {
  return best_for(planner, speeds, run, run);
}

RunAdvice::RunAdvice(const Planner& planner, const Speeds& speeds, const RunShape& run) {
  const Cluster& cluster = planner.cluster();
  const auto if_clearly_faster = [&](std::optional<Remedy> other) {
    if (other && recommended && kClearlyFaster * other->forecast.seconds >= recommended->forecast.seconds)
      other.reset();
    return other;
  };
  std::vector<Remedy> ways = ways_to_fit(planner, speeds, run, run);
  fastest = fastest_of(ways, cluster);
  recommended = best_of(std::move(ways), cluster);
  fastest = if_clearly_faster(std::move(fastest));
  if (run.options.backend.dtype == DType::f32 && (cluster.gpu || !recommended)) {
    sixteen_bits = if_clearly_faster(best_for(planner, speeds, run, in_sixteen_bits(run, cluster)));
  }
  if (recommended) return;
  if (!sixteen_bits) shorter_samples = with_shorter_samples(planner, speeds, run);
  more_nodes = with_more_nodes(planner, speeds, run);
  fewer_layers = with_fewer_layers(planner, speeds, run);
}

std::string RunAdvice::cures() const {
  std::vector<std::string> sentences{recommended ? fmt::format("It would fit with {}.", recommended->text())
                                                 : "No --shard-size makes it fit as it is."};
  if (sixteen_bits) {
    sentences.push_back(
        fmt::format("In 16 bits it would {}, with {}.", recommended ? "be faster" : "fit", sixteen_bits->text()));
  }
  if (shorter_samples) sentences.push_back(fmt::format("Shorter samples would fit, with {}.", shorter_samples->text()));
  if (more_nodes) {
    sentences.push_back(
        fmt::format("It would fit {} such nodes with {}.", more_nodes->first, more_nodes->second.text()));
  }
  if (fewer_layers) {
    sentences.push_back(fmt::format("A model of {} parameters would fit, with {}.",
                                    format_count(fewer_layers->footprint.parameters), fewer_layers->text()));
  }
  if (!recommended && sentences.size() == 1) {
    sentences.emplace_back("It needs narrower layers, shorter samples or a smaller vocabulary.");
  }
  return join(sentences, " ");
}

}  // namespace weft
