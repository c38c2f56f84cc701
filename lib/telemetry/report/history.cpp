#include "telemetry/report/history.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"

namespace weft::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostPhases = 32;
constexpr int64_t kMostKeys = 1000;  // keeping their order takes quadratic time

float real_of(const Json& value) {
  const bool fits = value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
  return fits ? value.get<float>() : NAN;
}

std::optional<int64_t> count_of(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto count = value.get<double>();
  return count >= 0 && count <= 1e15 ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
}

// Null if the line has no such key.
const Json& member(const Json& line, const char* key) {
  static const Json absent;
  const auto found = line.find(key);
  return found != line.end() ? *found : absent;
}

std::string text_of(const Json& value, const char* otherwise) {
  return value.is_string() ? value.get<std::string>() : otherwise;
}

void go_back_to(History& history, int64_t number) {
  std::vector<Update>& updates = history.updates;
  const auto later = std::ranges::upper_bound(updates, number, {}, &Update::number);
  if (later != updates.end()) history.abandoned.emplace_back(later, updates.end());
  updates.erase(later, updates.end());
  for (auto* table : {&history.validations, &history.choices}) {
    for (auto& [split, validations] : *table) {
      while (!validations.empty() && validations.back().number > number) validations.pop_back();
    }
  }
  std::erase_if(history.resumes, [&](int64_t resume) { return resume > number; });
  if (history.experts.number > number) history.experts = {};
}

void add_start(History& history, const Json& line) {
  history.parameters = count_of(member(line, "parameters")).value_or(0);
  history.device = text_of(member(line, "device"), "");
  history.shard_sizes.clear();
  for (const Json& size : member(line, "shard_sizes")) history.shard_sizes.push_back(count_of(size).value_or(0));
  if (const std::optional<int64_t> number = count_of(member(line, "num_updates"))) go_back_to(history, *number);
}

void add_update(History& history, int64_t number, const Json& line, bool opens_launch) {
  // The start line may have been lost, so the numbers alone must show a step back.
  const bool steps_back = !history.updates.empty() && history.updates.back().number >= number;
  if (steps_back) go_back_to(history, number - 1);
  if ((opens_launch || steps_back) && !history.updates.empty()) history.resumes.push_back(number - 1);
  const auto real = [&](const char* key) { return real_of(member(line, key)); };
  history.updates.push_back({number, real("loss"), real("lr"), real("gnorm"), real("loss_scale"), real("wpb"),
                             real("seconds"), real("balance_loss"), real("load_min"), real("load_max")});
  history.timed_updates += line.contains("phases") ? 1 : 0;
}

// `weft eval` may append the score of any earlier checkpoint.
void add_validation(History& history, int64_t number, const Json& line, bool of_choices) {
  const std::string split = text_of(member(line, "subset"), "valid");
  if (!of_choices && history.validations.empty()) history.scored_split = split;
  std::vector<Validation>& validations = (of_choices ? history.choices : history.validations)[split];
  const auto real = [&](const char* key) { return real_of(member(line, key)); };
  const Validation validation{number,       real("loss"),     real("bleu"),
                              real("chrf"), real("accuracy"), real("accuracy_norm")};
  const auto place = std::ranges::lower_bound(validations, number, {}, &Validation::number);
  if (place != validations.end() && place->number == number) {
    *place = validation;
  } else {
    validations.insert(place, validation);
  }
}

// False unless the tokens are a table of counts.
bool add_experts(History& history, int64_t number, const Json& line) {
  ExpertTokens experts{number, std::clamp<int64_t>(count_of(member(line, "updates")).value_or(1), 1, number + 1)};
  for (const Json& block : member(line, "tokens")) {
    std::vector<int64_t>& counts = experts.blocks.emplace_back();
    for (const Json& tokens : block) counts.push_back(count_of(tokens).value_or(-1));
    if (counts.empty() || counts.size() != experts.blocks.front().size() || std::ranges::min(counts) < 0) return false;
  }
  if (experts.blocks.empty()) return false;
  history.experts = std::move(experts);
  return true;
}

void add_phases(History& history, const Json& phases) {
  if (!phases.is_object()) return;
  auto& totals = history.phase_seconds;
  for (auto phase = phases.begin(); phase != phases.end(); ++phase) {
    auto total = std::ranges::find(totals, phase.key(), &std::pair<std::string, double>::first);
    if (total == totals.end() && totals.size() == kMostPhases) continue;
    if (total == totals.end()) total = totals.insert(total, {phase.key(), 0});
    if (const float seconds = real_of(*phase); seconds > 0) total->second += seconds;
  }
}

// False if it is no whole line of metrics.
bool add_line(History& history, std::string_view text, bool& opens_launch) {
  if (trim(text).empty()) return true;
  const bool is_within_limits = std::ranges::count(text, ':') <= kMostKeys && limits::json_excess(text).empty();
  const Json line = is_within_limits ? Json::parse(text, nullptr, false) : Json();
  const std::string kind = text_of(member(line, "kind"), "");
  const std::optional<int64_t> number = count_of(member(line, "num_updates"));
  if (kind.empty() || (!number && (kind == "update" || kind == "valid" || kind == "choices"))) return false;
  if (kind == "start") {
    add_start(history, line);
    opens_launch = true;
  } else if (kind == "update" && number) {
    add_update(history, *number, line, std::exchange(opens_launch, false));
  } else if ((kind == "valid" || kind == "choices") && number) {
    add_validation(history, *number, line, kind == "choices");
  } else if (kind == "experts") {
    return number && add_experts(history, *number, line);
  }
  add_phases(history, member(line, "phases"));
  return true;
}

}  // namespace

History read_history(const Path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read {}: {}. Check the path.", path.string(), system_message());
  History history;
  bool opens_launch = false;
  int64_t line_number = 0;
  const auto count_line = [&](bool is_whole) {
    ++line_number;
    if (!is_whole && history.skipped_lines++ == 0) history.first_skipped_line = line_number;
  };
  std::vector<char> buffer(limits::kMetricsLineBytes + 1);
  while (file.peek() != EOF) {
    try {
      lines::for_each(lines::next_piece(file, buffer), {}, path.string(),
                      [&](std::string_view text, int64_t) { count_line(add_line(history, text, opens_launch)); });
    } catch (const InputError&) {
      if (line_number == 0 && buffer.front() != '{' && buffer.front() != '\0') {
        throw InputError("{} is not a metrics file in UTF-8. Give the metrics.jsonl that `weft train` wrote.",
                         path.string());
      }
      count_line(false);
    }
  }
  if (file.bad()) throw InputError("cannot read {}: {}.", path.string(), system_message());
  if (history.updates.empty() && history.abandoned.empty() && history.validations.empty() && history.choices.empty()) {
    throw InputError("{} tells of no update. Give the metrics.jsonl of a run that has begun to train.", path.string());
  }
  return history;
}

}  // namespace weft::report
