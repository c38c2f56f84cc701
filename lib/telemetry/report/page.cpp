#include "telemetry/report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "telemetry/report/chart.hpp"

namespace weft::report {
namespace {

constexpr int64_t kPointsAcross = 200;
constexpr size_t kMostPartCharts = 24;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2030; --soft: #667085; --rule: #e5e8ee;
  --c0: #2563eb; --c1: #e8590c; --c2: #0d9468; --c3: #a23bd6; --c4: #b88700; --c5: #0891b2; --c6: #db2763; --c7: #64748b }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1218; --card: #181c25; --ink: #e6e9f0; --soft: #939cb0; --rule: #2a303d;
    --c0: #6ea2ff; --c1: #ff9552; --c2: #3ed3a0; --c3: #cf8bf5; --c4: #ecc94b; --c5: #45cbe8; --c6: #ff7aa5; --c7: #a3b0c4 }
}
.r0 { color: var(--c0) } .r1 { color: var(--c1) } .r2 { color: var(--c2) } .r3 { color: var(--c3) }
.r4 { color: var(--c4) } .r5 { color: var(--c5) } .r6 { color: var(--c6) } .r7 { color: var(--c7) }
body { max-width: 1500px; margin: 0 auto; padding: 22px 24px; background: var(--page); color: var(--ink);
  font: 14px/1.45 Inter, system-ui, sans-serif; font-variant-numeric: tabular-nums }
h1 { margin: 0 0 14px; font-size: 20px; font-weight: 650; letter-spacing: -.01em }
h1 span, figcaption span { margin-left: .4em; color: var(--soft); font-weight: 400 }
.runs, figure { margin: 0; padding: 12px 14px; background: var(--card); border: 1px solid var(--rule); border-radius: 10px }
.runs { padding: 4px 6px; overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: 7px 10px; text-align: right; white-space: nowrap }
th { color: var(--soft); font-size: 12px; font-weight: 500 }
td { border-top: 1px solid var(--rule) }
tr > :first-child { min-width: 9em; text-align: left; white-space: normal; overflow-wrap: anywhere }
td:first-child { font-weight: 600 }
td i { display: inline-block; width: 10px; height: 10px; margin-right: 8px; background: currentColor; border-radius: 3px }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(360px, 100%), 1fr)); gap: 14px; margin: 14px 0 }
figcaption { margin-bottom: 6px; font-weight: 600 }
figcaption span, footer { font-size: 12px }
figure > svg { display: block; width: 100% }
text { fill: var(--soft); font-size: 10.5px; stroke: var(--card); stroke-width: 2; paint-order: stroke }
.bars rect + text { font-size: 9px }
.grid { stroke: var(--rule) }
.axis { stroke: var(--soft); stroke-opacity: .55 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
polygon { fill: currentColor; stroke: currentColor; stroke-linejoin: round; opacity: .19 }
circle, rect, .mark { fill: currentColor }
.dashed polyline { stroke-dasharray: 5 4 }
.faint { opacity: .8 }
.faint polygon { opacity: .08 }
.faint polyline { stroke-width: 1.4; stroke-dasharray: .1 3 }
g:hover polyline { stroke-width: 2.6 }
footer { color: var(--soft) }
)";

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

std::string layout_name(const std::vector<int64_t>& sizes) {
  if (sizes.empty()) return "";
  if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) return fmt::format("{}×{}", sizes.size(), sizes[0]);
  if (sizes.size() > 6) return fmt::format("{} unequal groups", sizes.size());
  std::vector<std::string> parts(sizes.size());
  std::ranges::transform(sizes, parts.begin(), [](int64_t size) { return std::to_string(size); });
  return join(parts, "+");
}

// The mean of the last hundredth of the updates.
std::string final_loss(const History& history) {
  const std::span<const Update> updates = history.updates;
  const auto tail = summarised(updates.last((updates.size() + 99) / 100), INT64_MAX / 2, loss_of);
  return tail.empty() ? "" : fmt::format("{:#.4g}", tail.back().mean);
}

std::string best_validation(const History& history) {
  if (history.validations.empty()) return "";
  Validation best{0, INFINITY, 0};
  for (const Validation& validation : history.validations.at(history.scored_split)) {
    if (validation.loss < best.loss) best = validation;
  }
  return std::isfinite(best.loss) ? fmt::format("{:#.4g} at {}", best.loss, format_count(best.number)) : "";
}

std::string table_row(size_t run, const std::string& name, const History& history) {
  double tokens = 0;
  double seconds = 0;
  for (const Update& update : history.updates) {
    tokens += update.tokens > 0 ? update.tokens : 0;
    seconds += update.seconds > 0 ? update.seconds : 0;
  }
  const auto amount = [](double value) { return value > 0 && std::isfinite(value) ? short_number(value, 3) : ""; };
  std::string row = fmt::format(R"(<tr><td><i class="{}"></i>{})", run_class(run), escaped(name));
  for (const std::string& cell :
       {amount(static_cast<double>(history.parameters)),
        std::string(trim(layout_name(history.shard_sizes) + " " + history.device)),
        format_count(history.updates.empty() ? 0 : history.updates.back().number), amount(tokens), final_loss(history),
        best_validation(history), amount(tokens / seconds), seconds > 0 ? format_duration(std::min(seconds, 1e12)) : "",
        std::to_string(history.resumes.size())}) {
    row += "<td>" + (cell.empty() ? "–" : escaped(cell));
  }
  return row + "\n";
}

std::string footnotes(const std::vector<Run>& runs, int64_t stride) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(runs, holds, &Run::history); };
  std::string text = "Horizontal axes count updates.";
  if (stride > 1)
    text += fmt::format(" Lines are means over {} updates, and bands reach their extremes.", format_count(stride));
  if (any([](const History& history) { return !history.resumes.empty(); })) text += " ▲ marks a resume.";
  if (any([](const History& history) { return !history.abandoned.empty(); }))
    text += " Dotted lines are updates that the run went back on.";
  if (any([](const History& history) { return history.validations.size() > 1; }))
    text += " Dashed lines are further validation splits.";
  for (const auto& [name, history] : runs) {
    if (history.skipped_lines > 0)
      text += fmt::format(" Lines of {} that could not be read: {}.", escaped(name), history.skipped_lines);
  }
  return text;
}

}  // namespace

std::string page_of(const std::vector<Run>& runs) {
  const std::string subject = runs.size() == 1 ? escaped(runs[0].name) : fmt::format("{} runs", runs.size());
  std::string page = fmt::format(R"({0}
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Weft: {1}</title>
<style>{2}</style>
<h1>Weft report<span>{1}</span></h1>
<div class="runs"><table>
<tr><th>Run<th>Parameters<th>Layout<th>Updates<th>Tokens<th>Final loss<th>Best validation<th>Tokens/s<th>Training time<th>Resumes
)",
                                 kPageOpening, subject, kStyle);
  for (size_t run = 0; run < runs.size(); ++run) page += table_row(run, runs[run].name, runs[run].history);
  page += "</table></div>\n<main>\n";

  const Charts charts(runs);
  page += charts.of_updates("Training loss", "bits per token", false, loss_of);
  page += charts.of_validations("Validation loss", "bits per token", &Validation::loss);
  page += charts.of_parts();
  page += charts.of_validations("Validation BLEU", "", &Validation::bleu);
  page += charts.of_validations("Validation chrF", "", &Validation::chrf);
  page += charts.of_choices();
  page +=
      charts.of_updates("Learning rate", "", true, [](const Update& update) { return Weighted{update.learning_rate}; });
  page += charts.of_updates("Gradient norm", "before clipping", false,
                            [](const Update& update) { return Weighted{update.gradient_norm}; });
  const auto is_scaled = [](const Update& update) { return update.loss_scale > 0 && update.loss_scale != 1; };
  if (std::ranges::any_of(runs, [&](const Run& run) { return std::ranges::any_of(run.history.updates, is_scaled); }))
    page +=
        charts.of_updates("Loss scale", "", false, [](const Update& update) { return Weighted{update.loss_scale}; });
  page += charts.of_updates("Speed", "tokens per second", true, speed_of);
  page += phase_figure(runs);
  return page + fmt::format("</main>\n<footer>{}</footer>\n</html>\n", footnotes(runs, charts.stride()));
}

}  // namespace weft::report
