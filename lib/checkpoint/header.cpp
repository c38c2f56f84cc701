#include "checkpoint/header.hpp"

#include <nlohmann/json.hpp>

namespace weft {
namespace {

using Json = nlohmann::json;

// Each struct's keys are listed once, for a Writer or a Reader. The model's are its flags where it has them.
template <class Visit, class Config>
void model_fields(Visit&& field, Config& model) {
  field("family", model.family, Names<Family>{{{"fairseq", Family::fairseq}, {"gpt2", Family::gpt2}}});
  field("vocabulary size", model.vocabulary.size);
  field("end-of-text id", model.vocabulary.eos_id);
  field("padding id", model.vocabulary.pad_id);
  field("--decoder-layers", model.layers);
  field("--decoder-embed-dim", model.width);
  field("--decoder-ffn-embed-dim", model.ffn_width);
  field("--decoder-attention-heads", model.heads);
  field("--decoder-input-dim", model.input_width);
  field("--decoder-output-dim", model.output_width);
  field("--activation-fn", model.activation, activation_names());
  field("positions", model.positions,
        Names<Positions>{
            {{"none", Positions::none}, {"sinusoidal", Positions::sinusoidal}, {"learned", Positions::learned}}});
  field("--max-target-positions", model.max_positions);
  field("--decoder-normalize-before", model.pre_norm);
  field("final norm", model.final_norm);
  field("--layernorm-embedding", model.embedding_norm);
  field("scaled embeddings", model.scale_embedding);
  field("--share-decoder-input-output-embed", model.tied);
}

template <class Visit, class Header>
void header_fields(Visit&& field, Header& header) {
  field("run_id", header.run_id);
  field("saved_at", header.saved_at);
  field("program", header.program);
  field("arch", header.model.arch);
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

struct Writer {
  Json& object;

  template <class T>
  void operator()(const char* key, const T& value) const {
    object[key] = value;
  }
  template <class T>
  void operator()(const char* key, T value, const Names<T>& names) const {
    object[key] = names.of(value);
  }
  void operator()(const char* key, const std::optional<double>& value) const {
    object[key] = value ? Json(*value) : Json();
  }
  void operator()(const char* key, const Trend& trend) const {
    object[key] = {trend.count, trend.mean, trend.variance};
  }
};

struct Reader {
  const Json& object;

  template <class T>
  void operator()(const char* key, T& value) const {
    object.at(key).get_to(value);
  }
  template <class T>
  void operator()(const char* key, T& value, const Names<T>& names) const {
    const std::optional<T> found = names.find(object.at(key).get<std::string>());
    if (!found) throw InputError("its {} is {}, which this version does not know", key, object.at(key).dump());
    value = *found;
  }
  void operator()(const char* key, std::optional<double>& value) const {
    if (!object.at(key).is_null()) value = object.at(key).get<double>();
  }
  void operator()(const char* key, Trend& trend) const {
    const Json& values = object.at(key);
    trend = {values.at(0).get<int64_t>(), values.at(1).get<double>(), values.at(2).get<double>()};
  }
};

}  // namespace

std::string to_json(const CheckpointHeader& header) {
  Json json;
  header_fields(Writer{json}, header);
  model_fields(Writer{json["model"]}, header.model);
  progress_fields(Writer{json["progress"]}, header.progress);
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

CheckpointHeader header_from_json(const std::string& text) {
  CheckpointHeader header;
  try {
    const Json json = Json::parse(text);
    header_fields(Reader{json}, header);
    model_fields(Reader{json.at("model")}, header.model);
    progress_fields(Reader{json.at("progress")}, header.progress);
  } catch (const Json::exception& error) {
    throw InputError("{}", error.what());
  }
  check_config(header.model);
  const Progress& at = header.progress;
  if (at.updates < 0 || at.epoch < 1 || at.batch < 0 || at.batch > at.epoch_batches || at.batches_per_update < 1) {
    throw InputError("its position in the data is impossible");
  }
  return header;
}

std::vector<std::string> model_changes(const ModelConfig& before, const ModelConfig& now) {
  Json old_fields;
  Json new_fields;
  model_fields(Writer{old_fields}, before);
  model_fields(Writer{new_fields}, now);
  // Only a learned table has a size.
  if (now.positions != Positions::learned) new_fields.erase("--max-target-positions");
  std::vector<std::string> changes;
  for (const auto& [key, value] : new_fields.items()) {
    if (old_fields[key] == value) continue;
    const char* note = key == "--max-target-positions" ? " (by default --tokens-per-sample)" : "";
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
