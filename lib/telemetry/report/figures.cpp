#include "telemetry/report/figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "telemetry/report/chart.hpp"
#include "telemetry/report/load_map.hpp"

namespace weft::report {
namespace {

constexpr int64_t kPointsAcross = 200;
constexpr size_t kMostPartCharts = 24;

// A value, and how much it counts in a mean.
struct Weighted {
  double value;
  double weight = 1;
};

// A point for each `stride` updates. Its least and most keep a spike in sight, however long the run.
template <class Line, class Pick>
std::vector<Point> summarised(std::span<const Line> lines, int64_t stride, const Pick& pick) {
  std::vector<Point> points;
  int64_t bucket = -1;
  double weights = 0;
  double count = 0;
  for (const Line& line : lines) {
    const auto [value, given_weight] = Weighted{pick(line)};
    if (!std::isfinite(value)) continue;
    if (std::exchange(bucket, ceil_div(line.number, stride)) != ceil_div(line.number, stride)) {
      points.push_back({0, 0, value, value});
      weights = count = 0;
    }
    const double weight = given_weight > 0 ? given_weight : 1;
    weights += weight;
    Point& point = points.back();
    point.x += (static_cast<double>(line.number) - point.x) / ++count;
    point.mean += (value - point.mean) * weight / weights;
    point.least = std::min(point.least, value);
    point.most = std::max(point.most, value);
  }
  return points;
}

Weighted loss_of(const Update& update) {
  return {update.loss, update.tokens};
}
Weighted speed_of(const Update& update) {
  return {static_cast<double>(update.tokens) / update.seconds, update.seconds};
}

std::string figure(std::string_view title, std::string_view unit, const std::string& svg) {
  return fmt::format("<figure><figcaption>{}<span>{}</span></figcaption>\n{}</figure>\n", title, unit, svg);
}

// The charts of several runs, over one range of updates.
class Charts {
 public:
  explicit Charts(const std::vector<Run>& runs) : runs_(runs) {
    int64_t first = INT64_MAX;
    int64_t last = 0;
    const auto cover = [&](const auto& lines) {
      if (lines.empty()) return;
      first = std::min(first, std::max<int64_t>(lines.front().number - 1, 0));
      last = std::max(last, lines.back().number);
    };
    for (size_t run = 0; run < runs.size(); ++run) {
      const History& history = runs[run].history;
      cover(history.updates);
      for (const std::vector<Update>& stretch : history.abandoned) cover(stretch);
      for (const auto& [split, validations] : history.validations) cover(validations);
      for (const auto& [file, validations] : history.choices) cover(validations);
      for (const int64_t resume : history.resumes) frame_.marks.push_back({run, static_cast<double>(resume)});
    }
    first = std::min(first, last);
    frame_.first_x = static_cast<double>(first);
    frame_.last_x = static_cast<double>(last);
    stride_ = std::max<int64_t>(ceil_div(last - first, kPointsAcross), 1);
  }

  int64_t stride() const { return stride_; }

  std::string of_updates(std::string_view title, std::string_view unit, bool from_zero,
                         Weighted (*pick)(const Update&)) const {
    LineChart chart = frame_;
    chart.from_zero = from_zero;
    for (size_t run = 0; run < runs_.size(); ++run) {
      const auto& [name, history] = runs_[run];
      chart.curves.push_back({run, Curve::Style::line, name, summarised<Update>(history.updates, stride_, pick)});
      for (const std::vector<Update>& stretch : history.abandoned) {
        if (std::ssize(stretch) < stride_) continue;  // narrower than the line that replaced it
        chart.curves.push_back(
            {run, Curve::Style::faint, name + ", abandoned", summarised<Update>(stretch, stride_, pick)});
      }
    }
    return figure(title, unit, draw(chart));
  }

  // One for each corpus or pair of languages that is scored as SUBSET.PART, since their losses lie far apart.
  std::string of_parts() const {
    std::set<std::string> parts;
    for (const auto& [name, history] : runs_) {
      for (const auto& [split, validations] : history.validations) {
        if (split.starts_with(history.scored_split + ".")) parts.insert(split);
      }
    }
    if (parts.size() > kMostPartCharts) return "";
    std::string figures;
    for (const std::string& part : parts) {
      LineChart chart = frame_;
      for (size_t run = 0; run < runs_.size(); ++run) {
        const auto& [name, history] = runs_[run];
        if (!history.validations.contains(part)) continue;
        const auto loss = [](const Validation& line) { return line.loss; };
        chart.curves.push_back(
            {run, Curve::Style::dots, name, summarised<Validation>(history.validations.at(part), stride_, loss)});
      }
      figures += figure("Loss on " + escaped(part), "bits per token", draw(chart));
    }
    return figures;
  }

  // Empty if no run has this number.
  std::string of_validations(std::string_view title, std::string_view unit, float Validation::* number) const {
    LineChart chart = frame_;
    for (size_t run = 0; run < runs_.size(); ++run) {
      const auto& [name, history] = runs_[run];
      for (const auto& [split, validations] : history.validations) {
        chart.curves.push_back(
            {run, split == history.scored_split ? Curve::Style::dots : Curve::Style::dashed,
             fmt::format("{}, {}", name, split),
             summarised<Validation>(validations, stride_, [&](const Validation& line) { return line.*number; })});
      }
    }
    if (std::ranges::all_of(chart.curves, [](const Curve& curve) { return curve.points.empty(); })) return "";
    return figure(title, unit, draw(chart));
  }

  // One for each file of multiple-choice items.
  std::string of_choices() const {
    std::map<std::string, std::vector<Curve>> by_file;
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (const auto& [file, lines] : runs_[run].history.choices) {
        for (const bool norm : {false, true}) {
          const auto percent = [&](const Validation& line) {
            return 100.0 * (norm ? line.accuracy_norm : line.accuracy);
          };
          by_file[file].push_back({run, norm ? Curve::Style::dashed : Curve::Style::dots,
                                   runs_[run].name + (norm ? ", accuracy_norm" : ", accuracy"),
                                   summarised<Validation>(lines, stride_, percent)});
        }
      }
    }
    std::string figures;
    LineChart chart = frame_;
    for (const auto& [file, curves] : by_file) {
      chart.curves = curves;
      figures += figure("Accuracy on " + escaped(file), "percent; dashed is accuracy_norm", draw(chart));
    }
    return figures;
  }

  // Empty if no run has experts.
  std::string of_experts() const {
    LineChart load = frame_;
    load.from_zero = true;
    std::string maps;
    for (size_t run = 0; run < runs_.size(); ++run) {
      const auto& [name, history] = runs_[run];
      load.curves.push_back({run, Curve::Style::line, name + ", the most used",
                             summarised<Update>(history.updates, stride_, std::mem_fn(&Update::most_load))});
      load.curves.push_back({run, Curve::Style::dashed, name + ", the least used",
                             summarised<Update>(history.updates, stride_, std::mem_fn(&Update::least_load))});
      const auto& [last, updates, blocks] = history.experts;
      if (blocks.empty()) continue;
      maps += figure(runs_.size() == 1 ? "Each expert's load" : "Each expert's load in " + escaped(name),
                     fmt::format("updates {} to {}", format_count(last - updates + 1), format_count(last)),
                     draw_load_map(blocks));
    }
    if (std::ranges::all_of(load.curves, [](const Curve& curve) { return curve.points.empty(); })) return maps;
    const auto loss = [](const Update& update) { return Weighted{update.balance_loss, update.tokens}; };
    return of_updates("Balancing loss", "without its weight", false, loss) +
           figure("Most and least used expert", "1 is an even load", draw(load)) + maps;
  }

 private:
  const std::vector<Run>& runs_;
  LineChart frame_;
  int64_t stride_ = 1;
};

// The costliest phase first. Those that no run spends a twenty-fifth of its time in are summed.
std::string phase_figure(const std::vector<Run>& runs) {
  std::vector<BarRow> rows;
  std::vector<double> totals(runs.size());
  for (size_t run = 0; run < runs.size(); ++run) {
    const History& history = runs[run].history;
    if (history.timed_updates == 0) continue;
    for (const auto& [phase, seconds] : history.phase_seconds) {
      auto row = std::ranges::find(rows, phase, &BarRow::label);
      if (row == rows.end()) row = rows.insert(row, {phase, std::vector<double>(runs.size())});
      row->values[run] = 1000 * seconds / static_cast<double>(history.timed_updates);
      totals[run] += row->values[run];
    }
  }
  if (rows.empty()) return "";
  BarRow other{"other", std::vector<double>(runs.size())};
  const size_t summed = std::erase_if(rows, [&](const BarRow& row) {
    for (size_t run = 0; run < runs.size(); ++run) {
      if (row.values[run] > totals[run] / 25) return false;
    }
    std::ranges::transform(other.values, row.values, other.values.begin(), std::plus());
    return true;
  });
  std::ranges::stable_sort(rows, std::greater(), [](const BarRow& row) { return std::ranges::max(row.values); });
  if (summed > 0) rows.push_back(other);
  const bool slow = std::ranges::max(totals) >= 3000;
  for (BarRow& row : rows) {
    for (double& value : row.values) value /= slow ? 1000 : 1;
  }
  return figure("Time by phase", "per update, on rank 0", draw(rows, slow ? "s" : "ms"));
}

}  // namespace

Figures figures_of(const std::vector<Run>& runs) {
  std::string html;
  const Charts charts(runs);
  html += charts.of_updates("Training loss", "bits per token", false, loss_of);
  html += charts.of_validations("Validation loss", "bits per token", &Validation::loss);
  html += charts.of_parts();
  html += charts.of_validations("Validation BLEU", "", &Validation::bleu);
  html += charts.of_validations("Validation chrF", "", &Validation::chrf);
  html += charts.of_choices();
  html += charts.of_experts();
  html +=
      charts.of_updates("Learning rate", "", true, [](const Update& update) { return Weighted{update.learning_rate}; });
  html += charts.of_updates("Gradient norm", "before clipping", false,
                            [](const Update& update) { return Weighted{update.gradient_norm}; });
  const auto is_scaled = [](const Update& update) { return update.loss_scale > 0 && update.loss_scale != 1; };
  if (std::ranges::any_of(runs, [&](const Run& run) { return std::ranges::any_of(run.history.updates, is_scaled); }))
    html +=
        charts.of_updates("Loss scale", "", false, [](const Update& update) { return Weighted{update.loss_scale}; });
  html += charts.of_updates("Speed", "tokens per second", true, speed_of);
  html += phase_figure(runs);
  return {html, charts.stride()};
}

std::optional<double> mean_loss(std::span<const Update> updates) {
  const std::vector<Point> points = summarised(updates, INT64_MAX / 2, loss_of);
  return points.empty() ? std::nullopt : std::optional(points.back().mean);
}

}  // namespace weft::report
