#include "checkpoint/header.hpp"

#include "checkpoint/migration.hpp"
#include "core/json_values.hpp"
#include "corpus/parallel_corpus.hpp"
#include "families/family.hpp"
#include "tokenize/language_tokens.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

// Each struct's keys are listed once, for a Writer or a Reader. A count may have its least and its most after it.
template <class Visit, class Header>
void header_fields(Visit&& field, Header& header) {
  field("run_id", header.run_id);
  field("saved_at", header.lineage.id.saved_at);
  field("program", header.program);
  field("arch", header.model.arch);
  field("source_lang", header.source_lang);
  field("target_lang", header.target_lang);
  field("options", header.options);
  field("requests", header.requests);
  field("without_last", header.without_last);
  field("tokenizer_digest", header.tokenizer_digest);
  field("data_digest", header.data_digest);
  field("threads", header.threads, 1, limits::kThreads);
}

template <class Visit, class State>
void progress_fields(Visit&& field, State& progress) {
  field("updates", progress.updates);
  field("epoch", progress.epoch, 1);
  field("epoch_batches", progress.epoch_batches, 1);
  field("batch", progress.batch, 0, progress.epoch_batches);
  field("batches_per_update", progress.batches_per_update, 1);
  field("loss_scale", progress.loss_scale.scale);
  field("loss_scale_clean_steps", progress.loss_scale.clean_steps);
  field("loss_scale_attempts", progress.loss_scale.attempts);
  field("loss_scale_overflows", progress.loss_scale.overflows);
  field("best_score", progress.best_score);
  field("best_saved_score", progress.best_saved_score);
  field("stale_validations", progress.stale_validations);
  field("chores_pending", progress.validation_pending);
  field("loss_trend", progress.loss_trend);
  field("norm_trend", progress.norm_trend);
  field("seconds", progress.seconds);
}

template <class Visit, class Header>
void save_fields(Visit&& field, Header& header) {
  field("launch", header.lineage.id.launch);
  field("parent", header.lineage.parent);
  field("earlier_launches", header.lineage.earlier);
  field("returns", header.returns);
  field("work_without_lineage", header.work_without_lineage);
  field("start_weights", header.start_model.weights);
  field("start_place", header.start_model.place);
  field("restored", header.restored.save);
  field("restored_place", header.restored.place);
  field("measure", header.measure);
  field("score", header.score);
  field("by_clock", header.by_clock);
  field("numbered_name", header.numbered_name);
  field("updates_before_reset", header.progress.updates_before_reset);
  field("scoring", header.progress.scoring);
  field("spikes", header.progress.spikes.open);
  field("lowest_level", header.progress.spikes.lowest);
}

template <class Visit, class Header>
void course_fields(Visit&& field, Header& header) {
  auto& progress = header.progress;
  field("turns", progress.course.turns);
  field("since", progress.course.since, 0, progress.work());
  field("skip_updates", progress.course.skip_updates, 0, 1'000'000'000);
  field("reset_optimizer", progress.course.reset_optimizer);
  field("reset_dataloader", progress.course.reset_dataloader);
  field("reset_meters", progress.course.reset_meters);
  field("fallbacks", header.fallbacks);
  field("latest", progress.suspects.latest);
  field("onsets", progress.suspects.onsets);
  field("before_onsets", progress.suspects.before_onsets);
}

template <class Visit, class State>
void rewind_fields(Visit&& field, State& rewinds) {
  field("not_finite", rewinds.not_finite);
  field("blamed", rewinds.blamed);
  field("returns", rewinds.returns);
  field("trial_until", rewinds.trial_until, 0, rewinds.blamed.empty() ? 0 : INT64_MAX);
  field("untried", rewinds.untried);
}

template <class Visit, class Base>
void base_fields(Visit&& field, Base& base) {
  field("weights", base.weights);
  field("path", base.path);
  field("seed", base.seed);
}

template <class Visit, class Place>
void place_fields(Visit&& field, Place& place) {
  constexpr int64_t kMostCredit = int64_t{1} << 60;
  field("digest", place.digest);
  field("samples", place.samples, 1);
  field("epoch", place.epoch, 1);
  field("sample", place.sample, 0, place.samples - 1);
  field("weight", place.weight);
  field("credit", place.credit, -kMostCredit, kMostCredit);
}

struct Writer {
  Json& object;

  template <class T>
  void operator()(const std::string& key, const T& value, int64_t /*least*/ = 0, int64_t /*most*/ = 0) const {
    object[key] = value;
  }
  void operator()(const std::string& key, const std::optional<double>& value) const {
    object[key] = value ? Json(*value) : Json();
  }
  void operator()(const std::string& key, const Trend& trend) const {
    object[key] = {trend.count, trend.mean, trend.variance};
  }
  void operator()(const std::string& key, SaveId id) const { object[key] = json_of(id); }
  void operator()(const std::string& key, const std::vector<SaveId>& ids) const {
    std::ranges::transform(ids, std::back_inserter(object[key] = Json::array()), json_of);
  }
  void operator()(const std::string& key, const std::vector<Spikes::Spike>& spikes) const {
    object[key] = Json::array();
    for (const Spikes::Spike& spike : spikes) object[key].push_back({spike.since, spike.level});
  }
  void operator()(const std::string& key, const std::vector<BatchSpan>& spans) const {
    object[key] = Json::array();
    for (const auto& [work, epoch, begin, last_epoch, end, repeats_alike] : spans)
      object[key].push_back({work, epoch, begin, last_epoch, end, repeats_alike});
  }

  static Json json_of(SaveId id) { return {id.launch, id.saved_at}; }
};

// A run goes on counting from these numbers, so they must leave room.
constexpr int64_t kMostCount = INT64_MAX / 4;

int64_t stored_count(const Json& value, const std::string& key, int64_t least = 0, int64_t most = kMostCount) {
  const auto count = integer_of<int64_t>(value, "its " + key);
  if (count < least || count > most)
    throw InputError("its {} is {}, but must be from {} to {}", key, count, least, most);
  return count;
}

struct Reader {
  const Json& object;

  template <class T>
  void operator()(const std::string& key, T& value) const {
    object.at(key).get_to(value);
  }
  void operator()(const std::string& key, int64_t& value, int64_t least = 0, int64_t most = kMostCount) const {
    value = stored_count(object.at(key), key, least, most);
  }
  void operator()(const std::string& key, uint64_t& value) const {
    value = integer_of<uint64_t>(object.at(key), "its " + key);
  }
  void operator()(const std::string& key, std::optional<double>& value) const {
    if (!object.at(key).is_null()) value = object.at(key).get<double>();
  }
  void operator()(const std::string& key, Trend& trend) const {
    const Json& values = object.at(key);
    trend = {stored_count(values.at(0), key), values.at(1).get<double>(), values.at(2).get<double>()};
  }
  void operator()(const std::string& key, SaveId& id) const { id = id_of(object.at(key), key); }
  void operator()(const std::string& key, std::vector<SaveId>& ids) const {
    for (const Json& value : object.at(key)) ids.push_back(id_of(value, key));
  }
  void operator()(const std::string& key, std::vector<Spikes::Spike>& spikes) const {
    for (const Json& value : object.at(key))
      spikes.push_back({stored_count(value.at(0), key), value.at(1).get<double>()});
  }
  void operator()(const std::string& key, std::vector<int64_t>& counts) const {
    for (const Json& value : object.at(key)) counts.push_back(stored_count(value, key));
  }
  void operator()(const std::string& key, std::vector<BatchSpan>& spans) const {
    for (const Json& value : object.at(key)) {
      const auto at = [&](size_t index) { return stored_count(value.at(index), key); };
      spans.push_back({at(0), at(1), at(2), at(3), at(4), value.at(5).get<bool>()});
    }
  }

  static SaveId id_of(const Json& value, const std::string& key) {
    return {integer_of<uint64_t>(value.at(0), "its " + key), stored_count(value.at(1), key)};
  }
};

}  // namespace

int64_t format_version(const ModelSpec& model, const Tokenizers& tokenizers) {
  return std::max<int64_t>(format_version(model), has_opening_tokens(tokenizers.target) ? 3 : 1);
}

// A reader of version 3 would divide by second moments that Muon has not kept, and lose the places of a mix. One of
// version 4 would train on the batches that a rewind passes over.
int64_t format_version(const CheckpointHeader& header, const Tokenizers& tokenizers) {
  if (!header.progress.rewinds.empty()) return std::max<int64_t>(format_version(header.model, tokenizers), 5);
  const bool needs_4 = header.is_of_muon() || !header.progress.corpora.empty();
  return std::max<int64_t>(format_version(header.model, tokenizers), needs_4 ? 4 : 1);
}

Measure measure_of(const OptionValues& options) {
  Measure measure;
  const auto take = [&](std::initializer_list<const char*> flags) {
    for (const char* flag : flags) measure[std::string("--") + flag] = options.contains(flag) ? options.at(flag) : "";
  };
  take({"best-checkpoint-metric", "maximize-best-checkpoint-metric", "tokens-per-sample", "sample-break-mode"});
  if (measure[kMetricFlag] == "loss") take({"label-smoothing", "sentence-avg"});
  if (measure[kMetricFlag] == "bleu" || measure[kMetricFlag] == "chrf")
    take({"eval-bleu-args", "eval-bleu-detok", "eval-bleu-remove-bpe", "bpe"});
  return measure;
}

std::string to_json(const CheckpointHeader& header) {
  Json json;
  header_fields(Writer{json}, header);
  json["model"] = Json::parse(to_json(header.model));
  progress_fields(Writer{json["progress"]}, header.progress);
  for (const CorpusPlace& place : header.progress.corpora)
    place_fields(Writer{json["progress"]["corpora"].emplace_back()}, place);
  save_fields(Writer{json["save"]}, header);
  course_fields(Writer{json["course"]}, header);
  if (!header.progress.rewinds.empty()) rewind_fields(Writer{json["rewinds"]}, header.progress.rewinds);
  json["progress"]["audited_work"] = header.progress.audited_work;
  if (header.model.tuning.is_partial()) base_fields(Writer{json["base"]}, header.base);
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

CheckpointHeader header_from_json(const std::string& text) {
  CheckpointHeader header;
  try {
    const Json json = parse_json(text, "it");
    header.model = spec_from_json(json.at("model").dump());
    header_fields(Reader{json}, header);
    progress_fields(Reader{json.at("progress")}, header.progress);
    for (const Json& place : json.at("progress").value("corpora", Json::array()))
      place_fields(Reader{place}, header.progress.corpora.emplace_back());
    if (header.model.tuning.is_partial()) base_fields(Reader{json.at("base")}, header.base);
    if (!json.at("model").contains("--dropout")) migration::restore_dropout(header);
    if (json.contains("save")) {
      save_fields(Reader{json.at("save")}, header);
    } else {
      migration::complete(header);
    }
    if (json.contains("course")) {
      course_fields(Reader{json.at("course")}, header);
    } else {
      migration::begin_course(header.progress);
    }
    if (json.contains("rewinds")) rewind_fields(Reader{json.at("rewinds")}, header.progress.rewinds);
    const int64_t work = header.progress.work();
    header.progress.audited_work =
        std::min(work, stored_count(json.at("progress").value("audited_work", Json(work)), "audited_work"));
  } catch (const Json::exception& error) {
    throw InputError("{}", error.what());
  }
  if (const double scale = header.progress.loss_scale.scale; scale <= 0)
    throw InputError("its loss_scale is {}, but must be above 0", scale);
  check_language(header.source_lang, "its source_lang");
  check_language(header.target_lang, "its target_lang");
  return header;
}

std::vector<std::string> option_changes(const OptionValues& before, const OptionValues& now) {
  const auto shown = [](const std::string& value) { return value.empty() ? "unset" : value; };
  std::vector<std::string> changes;
  for (const auto& [flag, value] : now) {
    const auto old = before.find(flag);
    if (old == before.end() || old->second == value) continue;
    changes.push_back(fmt::format("--{} was {}, now {}", flag, shown(old->second), shown(value)));
  }
  return changes;
}

}  // namespace weft
