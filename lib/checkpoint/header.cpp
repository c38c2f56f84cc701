#include "checkpoint/header.hpp"

#include <cstdlib>

#include "checkpoint/json_values.hpp"
#include "checkpoint/migration.hpp"
#include "data/parallel_corpus.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

// Each struct's keys are listed once, for a Writer or a Reader. The model's are its flags where it has them.
template <class Visit, class Stack>
void stack_fields(Visit&& field, Stack& stack, bool is_encoder) {
  const std::string flag = is_encoder ? "--encoder-" : "--decoder-";
  const std::string side = is_encoder ? "source " : "";
  field(side + "vocabulary size", stack.vocabulary.size);
  field(side + "end-of-text id", stack.vocabulary.eos_id);
  field(side + "padding id", stack.vocabulary.pad_id);
  field(flag + "layers", stack.layers);
  field(flag + "embed-dim", stack.width);
  field(flag + "ffn-embed-dim", stack.ffn_width);
  field(flag + "attention-heads", stack.heads);
  field(flag + "kv-heads", stack.kv_heads);
  field(side + "head width", stack.head_dim);
  field(flag + "input-dim", stack.input_width);
  field(side + "positions", stack.positions,
        Names<Positions>{{{"none", Positions::none},
                          {"sinusoidal", Positions::sinusoidal},
                          {"learned", Positions::learned},
                          {"rotary", Positions::rotary}}});
  field(is_encoder ? "--max-source-positions" : "--max-target-positions", stack.max_positions);
  field(flag + "normalize-before", stack.pre_norm);
  field(side + "final norm", stack.final_norm);
}

template <class Visit, class Config>
void model_fields(Visit&& field, Config& model) {
  field("family", model.family,
        Names<Family>{{{"fairseq", Family::fairseq}, {"gpt2", Family::gpt2}, {"llama", Family::llama}}});
  stack_fields(field, model, false);
  field("--decoder-output-dim", model.output_width);
  field("--activation-fn", model.activation, activation_names());
  field("gated", model.gated);
  field("biases", model.biases);
  field("norm", model.norm, Names<NormKind>{{{"layer", NormKind::layer}, {"rms", NormKind::rms}}});
  field("norm epsilon", model.norm_epsilon);
  field("--layernorm-embedding", model.embedding_norm);
  field("scaled embeddings", model.scale_embedding);
  field("--share-decoder-input-output-embed", model.tied);
  if (model.positions == Positions::rotary) {
    field("--rope-theta", model.rotary.theta);
    field("sliding window", model.window);
    field("rotary factor", model.rotary.factor);
    field("rotary low frequency factor", model.rotary.low_frequency_factor);
    field("rotary high frequency factor", model.rotary.high_frequency_factor);
    field("rotary original positions", model.rotary.original_positions);
  }
  field("encoder", model.encoder);
  if (!model.encoder) return;
  stack_fields(field, *model.encoder, true);
  field("--share-all-embeddings", model.shared_embeddings);
}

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
  field("threads", header.threads);
}

template <class Visit, class State>
void progress_fields(Visit&& field, State& progress) {
  field("updates", progress.updates);
  field("epoch", progress.epoch);
  field("batch", progress.batch);
  field("epoch_batches", progress.epoch_batches);
  field("batches_per_update", progress.batches_per_update);
  field("loss_scale", progress.loss_scale.scale);
  field("loss_scale_clean_steps", progress.loss_scale.clean_steps);
  field("loss_scale_attempts", progress.loss_scale.attempts);
  field("loss_scale_overflows", progress.loss_scale.overflows);
  field("best_score", progress.best_score);
  field("best_saved_score", progress.best_saved_score);
  field("stale_validations", progress.stale_validations);
  field("chores_pending", progress.chores_pending);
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

struct Writer {
  Json& object;

  template <class T>
  void operator()(const std::string& key, const T& value) const {
    object[key] = value;
  }
  template <class T>
  void operator()(const std::string& key, T value, const Names<T>& names) const {
    object[key] = names.of(value);
  }
  void operator()(const std::string& key, const std::optional<double>& value) const {
    object[key] = value ? Json(*value) : Json();
  }
  void operator()(const std::string& key, const std::optional<StackConfig>& stack) const {
    object[key] = stack.has_value();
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

  static Json json_of(SaveId id) { return {id.launch, id.saved_at}; }
};

struct Reader {
  const Json& object;

  template <class T>
  void operator()(const std::string& key, T& value) const {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      value = integer_of<T>(object.at(key), "its " + key);
    } else {
      object.at(key).get_to(value);
    }
  }
  template <class T>
  void operator()(const std::string& key, T& value, const Names<T>& names) const {
    const std::optional<T> found = names.find(object.at(key).get<std::string>());
    if (!found) throw InputError("its {} is {}, which this version does not know", key, object.at(key).dump());
    value = *found;
  }
  void operator()(const std::string& key, std::optional<double>& value) const {
    if (!object.at(key).is_null()) value = object.at(key).get<double>();
  }
  void operator()(const std::string& key, std::optional<StackConfig>& stack) const {
    if (object.at(key).get<bool>()) stack.emplace();
  }
  void operator()(const std::string& key, Trend& trend) const {
    const Json& values = object.at(key);
    trend = {integer_of<int64_t>(values.at(0), "its " + key), values.at(1).get<double>(), values.at(2).get<double>()};
  }
  void operator()(const std::string& key, SaveId& id) const { id = id_of(object.at(key), key); }
  void operator()(const std::string& key, std::vector<SaveId>& ids) const {
    for (const Json& value : object.at(key)) ids.push_back(id_of(value, key));
  }
  void operator()(const std::string& key, std::vector<Spikes::Spike>& spikes) const {
    for (const Json& value : object.at(key))
      spikes.push_back({integer_of<int64_t>(value.at(0), "its " + key), value.at(1).get<double>()});
  }

  static SaveId id_of(const Json& value, const std::string& key) {
    return {integer_of<uint64_t>(value.at(0), "its " + key), integer_of<int64_t>(value.at(1), "its " + key)};
  }
};

// A run goes on counting from these numbers, so they must leave room.
void check_run(const CheckpointHeader& header) {
  const auto check = [](const char* what, int64_t least, std::initializer_list<int64_t> counts) {
    if (std::min(counts) < least || std::max(counts) > INT64_MAX / 4) throw InputError("its {} is impossible", what);
  };
  const Progress& at = header.progress;
  const LossScale& scale = at.loss_scale;
  check("position in the data", 1, {at.epoch, at.epoch_batches, at.batches_per_update});
  check("position in the data", 0, {at.updates, at.batch});
  check("position in the data", 0, {at.epoch_batches - at.batch});
  check("history", 0,
        {header.lineage.id.saved_at, header.returns, at.updates_before_reset, at.scoring, at.stale_validations,
         at.loss_trend.count, at.norm_trend.count});
  for (const Spikes::Spike& spike : at.spikes.open) check("history", 0, {spike.since});
  check("loss scale", 0, {scale.clean_steps, scale.attempts, scale.overflows});
  if (scale.scale <= 0) throw InputError("its loss scale is impossible");
  if (header.threads < 1 || header.threads > limits::kThreads) throw InputError("its number of threads is impossible");
  for (const char* flag : {"dropout", "attention-dropout", "activation-dropout"}) {
    const float rate = header.options.contains(flag) ? std::strtof(header.options.at(flag).c_str(), nullptr) : 0;
    if (rate >= 0 && rate < 1) continue;
    throw InputError("its --{} is impossible", flag);
  }
}

}  // namespace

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
  model_fields(Writer{json["model"]}, header.model);
  progress_fields(Writer{json["progress"]}, header.progress);
  save_fields(Writer{json["save"]}, header);
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

CheckpointHeader header_from_json(const std::string& text) {
  CheckpointHeader header;
  try {
    const Json json = parse_json(text, "it");
    header_fields(Reader{json}, header);
    model_fields(Reader{json.at("model")}, header.model);
    progress_fields(Reader{json.at("progress")}, header.progress);
    if (json.contains("save")) {
      save_fields(Reader{json.at("save")}, header);
    } else {
      add_lineage(header);
    }
  } catch (const Json::exception& error) {
    throw InputError("{}", error.what());
  }
  check_config(header.model);
  check_run(header);
  check_language(header.source_lang, "its source_lang");
  check_language(header.target_lang, "its target_lang");
  return header;
}

std::string model_to_json(const ModelConfig& model) {
  Json json;
  model_fields(Writer{json}, model);
  return json.dump();
}

ModelConfig model_from_json(const std::string& text) {
  ModelConfig model;
  try {
    model_fields(Reader{parse_json(text, "it")}, model);
  } catch (const Json::exception& error) {
    throw InputError("{}", error.what());
  }
  check_config(model);
  return model;
}

std::vector<std::string> model_changes(const ModelConfig& before, const ModelConfig& now) {
  Json old_fields;
  Json new_fields;
  model_fields(Writer{old_fields}, before);
  model_fields(Writer{new_fields}, now);
  // Only a learned table has a size.
  if (now.positions != Positions::learned) new_fields.erase("--max-target-positions");
  if (now.encoder && now.encoder->positions != Positions::learned) new_fields.erase("--max-source-positions");
  std::vector<std::string> changes;
  for (const auto& [key, value] : new_fields.items()) {
    if (!old_fields.contains(key) || old_fields[key] == value) continue;
    const char* note = key == "--max-target-positions" && !now.encoder ? " (by default --tokens-per-sample)" : "";
    changes.push_back(fmt::format("{}{} was {}, now {}", key, note, old_fields[key].dump(), value.dump()));
  }
  if (!changes.empty() && before.arch != now.arch) {
    changes.insert(changes.begin(), fmt::format("--arch was {}, now {}", before.arch, now.arch));
  }
  return changes;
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
