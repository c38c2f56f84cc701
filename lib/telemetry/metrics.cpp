#include "telemetry/metrics.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/numbers.hpp"
#include "core/sinks.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

std::string line_of(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// The seconds in each phase that has had any since `written`, which is brought up to date. They are cut to
// microseconds to keep lines short, and what is cut off counts in a later line.
Json phases_since(std::array<double, kPhaseCount>& written) {
  const std::array<double, kPhaseCount> now = activity::seconds_by_phase();
  Json phases = Json::object();
  for (int phase = 0; phase < kPhaseCount; ++phase) {
    const double seconds = std::floor((now.at(phase) - written.at(phase)) * 1e6) / 1e6;
    if (seconds <= 0) continue;
    phases[phase_name(static_cast<Phase>(phase))] = seconds;
    written.at(phase) += seconds;
  }
  return phases;
}

}  // namespace

Metrics::Metrics(const Path& path, const World& world) {
  world.on_root([&] {
    if (path.empty()) return;
    try {
      file_.emplace(path.string(), file_sink(path)).open();
    } catch (const IoError& error) {
      throw InputError("--metrics-file {}: {}. Choose a path that you can write to.", path.string(),
                       std::generic_category().message(error.code()));
    }
  });
}

void Metrics::write(const std::string& line) {
  if (!file_) return;
  file_->write(line);
  if (const std::optional<Output::News> news = file_->take_news()) log::warn("{}", news->text);
}

void Metrics::start(int64_t updates, const Layout& layout, int64_t parameters, const std::string& device,
                    int64_t planned_peak_bytes) {
  write(line_of({{"kind", "start"},
                 {"num_updates", updates},
                 {"ranks", layout.ranks()},
                 {"shard_sizes", layout.group_sizes()},
                 {"parameters", parameters},
                 {"device", device},
                 {"planned_peak_bytes", planned_peak_bytes},
                 {"phases", phases_since(phases_written_)}}));
}

void Metrics::update(const UpdateRecord& record) {
  if (!file_) return;
  Json line{{"kind", "update"},
            {"num_updates", record.number},
            {"epoch", record.epoch},
            {"loss", record.totals.loss_bits()},
            {"nll_loss", record.totals.nll_loss_bits()},
            {"z_loss", record.totals.z_loss_bits()},
            {"gnorm", record.gradient_norm},
            {"lr", record.next_learning_rate},
            {"wpb", record.totals.tokens},
            {"all_wpb", record.totals.inputs},
            {"bsz", record.totals.sequences},
            {"loss_scale", record.loss_scale},
            {"seconds", record.seconds},
            {"replica_bytes", record.replica_bytes},
            {"phases", phases_since(phases_written_)}};
  if (!record.totals.tokens_by_corpus.empty()) line["tokens_by_corpus"] = record.totals.tokens_by_corpus;
  if (record.experts == 0) return write(line_of(line));

  ExpertLoad load;
  for (ExpertLoad* sum : {&load, &expert_load_}) sum->add(record.totals.expert_load, record.experts);
  const auto [least, most, idle] = load.summary();
  line.update({{"balance_loss", record.totals.mean_balance_loss()},
               {"load_min", least},
               {"load_max", most},
               {"idle_experts", idle}});
  write(line_of(line));
  // More experts are listed less often, so that they add about 100 bytes to an update at most.
  const int64_t interval = 100 * ceil_div(std::ssize(record.totals.expert_load), 1024);
  if (record.number % interval == 0) write_expert_load(record.number);
}

void Metrics::write_expert_load(int64_t updates) {
  if (expert_load_.empty()) return;
  write(line_of({{"kind", "experts"},
                 {"num_updates", updates},
                 {"updates", expert_load_.updates()},
                 {"tokens", expert_load_.blocks()}}));
  expert_load_ = {};
}

void Metrics::valid(const std::string& subset, int64_t updates, const Totals& totals) {
  Json line{{"kind", "valid"},
            {"subset", subset},
            {"num_updates", updates},
            {"loss", totals.loss_bits()},
            {"nll_loss", totals.nll_loss_bits()},
            {"tokens", totals.tokens}};
  if (totals.bleu) {
    line["bleu"] = *totals.bleu;
    line["bleu_tokenizer"] = totals.bleu_tokenizer;
  }
  if (totals.chrf) line["chrf"] = *totals.chrf;
  write(line_of(line));
}

void Metrics::choices(const ChoiceScores& scores, int64_t updates) {
  write(line_of({{"kind", "choices"},
                 {"subset", scores.name},
                 {"num_updates", updates},
                 {"accuracy", scores.accuracy},
                 {"accuracy_norm", scores.accuracy_norm},
                 {"items", scores.items.size()}}));
}

void Metrics::end(int64_t updates, uint64_t weights_hash, int64_t peak_bytes) {
  write_expert_load(updates);
  write(line_of({{"kind", "end"},
                 {"num_updates", updates},
                 {"weights_hash", fmt::format("{:016x}", weights_hash)},
                 {"peak_bytes", peak_bytes},
                 {"phases", phases_since(phases_written_)}}));
}

}  // namespace weft
