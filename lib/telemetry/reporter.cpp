#include "telemetry/reporter.hpp"

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Rounded, and then in C's %g, as fairseq does.
std::string number(double value, int decimals) {
  const double shift = std::pow(10, decimals);
  return fmt::format("{:g}", std::round(value * shift) / shift);
}

double ratio(auto value, int64_t count) {
  return static_cast<double>(value) / static_cast<double>(count);
}

std::string json_member(const std::string& key, const std::string& value) {
  using nlohmann::ordered_json;
  return fmt::format(", {}: \"{}\"", ordered_json(key).dump(-1, ' ', false, ordered_json::error_handler_t::replace),
                     value);
}

// wps and wpb have only the tokens that count in the loss.
void add_all_tokens(auto& fields, const Totals& totals, double seconds, int64_t batches) {
  if (totals.inputs == totals.tokens) return;
  fields.emplace_back("all_wps", number(static_cast<double>(totals.inputs) / seconds, 1));
  fields.emplace_back("all_wpb", number(ratio(totals.inputs, batches), 1));
}

LogFormat choose_format(const LogOptions& options) {
  if (options.log_format != LogFormat::automatic && options.log_format != LogFormat::bar) return options.log_format;
  return log::is_terminal() && !options.no_progress_bar ? LogFormat::bar : LogFormat::simple;
}

}  // namespace

void Reporter::Meter::add(const UpdateRecord& record) {
  totals.loss += record.totals.loss;
  totals.nll_loss += record.totals.nll_loss;
  totals.z_loss += record.totals.z_loss;
  totals.balance_loss += record.totals.balance_loss;
  expert_load.add(record.totals.expert_load, record.experts);
  totals.tokens += record.totals.tokens;
  totals.inputs += record.totals.inputs;
  totals.sequences += record.totals.sequences;
  totals.by_sentence = record.totals.by_sentence;
  ++updates;
  clipped += record.clipped ? 1 : 0;
  gradient_norms += record.gradient_norm;
  seconds += record.seconds;
}

Reporter::Reporter(const TrainOptions& options, double peak_tokens_per_second, const World& world, int64_t updates_done)
    : options_(options), peak_tokens_per_second_(peak_tokens_per_second), format_(choose_format(options.log)) {
  if (options.log.tensorboard_logdir.empty()) return;
  world.on_root([&] {
    tensorboard_.emplace(options.log.tensorboard_logdir, updates_done,
                         join(split(read_file("/proc/self/cmdline"), '\0'), " "));
  });
}

Reporter::Fields Reporter::loss_fields(const Totals& totals) const {
  Fields fields{{"loss", number(totals.loss_bits(), 3)}};
  if (options_.solver.label_smoothing > 0 || totals.by_sentence)
    fields.emplace_back("nll_loss", number(totals.nll_loss_bits(), 3));
  fields.emplace_back("ppl", number(std::exp2(totals.nll_loss_bits()), 2));
  if (totals.bleu) fields.emplace_back("bleu", number(*totals.bleu, 2));
  if (totals.bleu && totals.bleu_tokenizer != std::string_view("13a"))
    fields.emplace_back("bleu_tokenizer", totals.bleu_tokenizer);
  if (totals.chrf) fields.emplace_back("chrf", number(*totals.chrf, 2));
  return fields;
}

Reporter::Fields Reporter::training_fields(const Meter& meter, const Progress& progress) const {
  const double rate = static_cast<double>(meter.totals.tokens) / meter.seconds;
  Fields fields = loss_fields(meter.totals);
  if (options_.solver.z_loss > 0) fields.emplace_back("z_loss", fmt::format("{:.3g}", meter.totals.z_loss_bits()));
  if (!meter.expert_load.empty()) {
    const auto [least, most, idle] = meter.expert_load.summary();
    fields.insert(fields.end(), {{"balance_loss", number(meter.totals.mean_balance_loss(), 3)},
                                 {"load_min", fmt::format("{:.3g}", least)},
                                 {"load_max", fmt::format("{:.3g}", most)},
                                 {"idle_experts", std::to_string(idle)}});
  }
  fields.insert(fields.end(), {{"wps", number(rate, 1)},
                               {"ups", number(1 / ratio(meter.seconds, meter.updates), 2)},
                               {"wpb", number(ratio(meter.totals.tokens, meter.updates), 1)},
                               {"bsz", number(ratio(meter.totals.sequences, meter.updates), 1)},
                               {"num_updates", std::to_string(progress.updates)},
                               {"lr", fmt::format("{:g}", latest_.next_learning_rate)},
                               {"gnorm", number(ratio(meter.gradient_norms, meter.updates), 3)}});
  const double all_rate = static_cast<double>(meter.totals.inputs) / meter.seconds;
  add_all_tokens(fields, meter.totals, meter.seconds, meter.updates);
  if (options_.solver.clip_norm > 0) fields.emplace_back("clip", number(100 * ratio(meter.clipped, meter.updates), 1));
  if (options_.backend.dtype == DType::f16) fields.emplace_back("loss_scale", number(latest_.loss_scale, 4));
  fields.emplace_back("train_wall", number(meter.seconds, 0));
  if (peak_tokens_per_second_ > 0) fields.emplace_back("mfu", number(100 * all_rate / peak_tokens_per_second_, 1));
  fields.emplace_back("wall", number(wall_.seconds(), 0));
  return fields;
}

void Reporter::update(const UpdateRecord& record, const Progress& progress) {
  latest_ = record;
  for (Meter* meter : {&launch_, &interval_, &epoch_, &recent_}) meter->add(record);
  if (progress.updates % options_.log.log_interval == 0) {
    write_interval(progress);
    interval_ = {};
  }
  if (format_ == LogFormat::bar && recent_.seconds >= 0.25) {
    draw_bar(progress);
    recent_ = {};
  }
}

void Reporter::write_events(const std::string& tag, const Fields& fields, const Progress& progress) {
  if (!tensorboard_) return;
  TensorBoard::Scalars scalars;
  for (const auto& [key, value] : fields) {
    if (key != "num_updates" && key != "bleu_tokenizer") scalars.emplace_back(key, std::strtod(value.c_str(), nullptr));
  }
  tensorboard_->write(tag, progress.updates, scalars);
}

void Reporter::write_interval(const Progress& progress) {
  Fields fields = training_fields(interval_, progress);
  write_events("train_inner", fields, progress);
  if (format_ == LogFormat::none) return;
  if (const double left = pace(progress).seconds_left; left > 0) {
    fields.emplace_back("time_left", format_ == LogFormat::json ? fmt::format("{:.0f}", left) : format_duration(left));
  }
  const int64_t done = ceil_div(progress.batch, progress.batches_per_update);
  const int64_t all = ceil_div(progress.epoch_batches, progress.batches_per_update);
  std::string line;
  if (format_ == LogFormat::json) {
    const double epochs = std::round((static_cast<double>(progress.epoch - 1) + ratio(done, all)) * 1000) / 1000;
    line = fmt::format(R"({{"epoch": {}, "update": {})", progress.epoch, nlohmann::json(epochs).dump());
    for (const auto& [key, value] : fields) line += json_member(key, value);
    line += "}";
  } else {
    line = fmt::format("epoch {:03}:  {:5} / {}", progress.epoch, done, all);
    for (const auto& [key, value] : fields) line += fmt::format("{} {}={}", key == "loss" ? "" : ",", key, value);
  }
  log::write("INFO", "train_inner", line);
}

void Reporter::write_summary(const std::string& tag, const Fields& fields, const Progress& progress) {
  write_events(tag, fields, progress);
  if (format_ == LogFormat::none) return;
  std::string line;
  if (format_ == LogFormat::json) {
    line = fmt::format(R"({{"epoch": {})", progress.epoch);
    for (const auto& [key, value] : fields) line += json_member(fmt::format("{}_{}", tag, key), value);
    line += "}";
  } else {
    line = fmt::format("epoch {:03}", progress.epoch);
    if (tag != "train") line += fmt::format(" | valid on '{}' subset", tag);
    for (const auto& [key, value] : fields) line += fmt::format(" | {} {}", key, value);
  }
  log::write("INFO", tag, line);
}

void Reporter::valid(const std::string& subset, const Totals& totals, double seconds, const Progress& progress) {
  Fields fields = loss_fields(totals);
  fields.insert(fields.end(), {{"wps", number(static_cast<double>(totals.tokens) / seconds, 1)},
                               {"wpb", number(ratio(totals.tokens, totals.batches), 1)},
                               {"bsz", number(ratio(totals.sequences, totals.batches), 1)},
                               {"num_updates", std::to_string(progress.updates)}});
  add_all_tokens(fields, totals, seconds, totals.batches);
  if (progress.best_saved_score) {
    fields.emplace_back("best_" + options_.save.retention.best_checkpoint_metric,
                        number(*progress.best_saved_score, 3));
  }
  write_summary(subset, fields, progress);
}

void Reporter::choices(const ChoiceScores& scores, const Progress& progress) {
  write_summary("choices." + scores.name,
                {{"accuracy", number(scores.accuracy, 4)},
                 {"accuracy_norm", number(scores.accuracy_norm, 4)},
                 {"num_updates", std::to_string(progress.updates)}},
                progress);
}

void Reporter::end_epoch(const Progress& progress) {
  if (epoch_.updates > 0) write_summary("train", training_fields(epoch_, progress), progress);
  epoch_ = {};
}

// Of the run if that has an end, or else of the epoch.
int64_t Reporter::updates_left(const Progress& progress) const {
  const int64_t per_epoch = ceil_div(progress.epoch_batches, progress.batches_per_update);
  const int64_t left_in_epoch = ceil_div(progress.epoch_batches - progress.batch, progress.batches_per_update);
  int64_t left = left_in_epoch + std::max<int64_t>(options_.max_epoch - progress.epoch, 0) * per_epoch;
  if (const int64_t last = options_.schedule.max_update; last > 0) {
    left = options_.max_epoch > 0 ? std::min(left, last - progress.updates) : last - progress.updates;
  }
  return left;
}

Pace Reporter::pace(const Progress& progress) const {
  Pace pace{.updates = progress.updates};
  if (launch_.updates == 0) return pace;
  const double seconds = wall_.seconds();
  pace.tokens_per_second = static_cast<double>(launch_.totals.tokens) / seconds;
  if (options_.max_epoch > 0 || options_.schedule.max_update > 0)
    pace.seconds_left = ratio(seconds, launch_.updates) * static_cast<double>(updates_left(progress));
  return pace;
}

void Reporter::draw_bar(const Progress& progress) const {
  const int64_t left = updates_left(progress);
  const int64_t end = progress.updates + left;
  constexpr int64_t width = 20;
  const int64_t filled = width * progress.updates / end;
  log::status(fmt::format("[{}{}] {}/{} loss {:.3f} {} tokens/s {} left", std::string(filled, '#'),
                          std::string(width - filled, '.'), progress.updates, end, recent_.totals.loss_bits(),
                          format_count(std::llround(static_cast<double>(recent_.totals.tokens) / recent_.seconds)),
                          format_duration(ratio(wall_.seconds(), launch_.updates) * static_cast<double>(left))));
}

}  // namespace weft
