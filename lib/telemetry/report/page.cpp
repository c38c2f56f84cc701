#include "telemetry/report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/text.hpp"
#include "telemetry/report/chart.hpp"
#include "telemetry/report/figures.hpp"

namespace weft::report {
namespace {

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
.cells { shape-rendering: crispEdges }
.idle { stroke: var(--ink) } .under { stroke: var(--c1) } .even { stroke: var(--page) } .over { stroke: var(--c0) }
.dashed polyline { stroke-dasharray: 5 4 }
.faint { opacity: .8 }
.faint polygon { opacity: .08 }
.faint polyline { stroke-width: 1.4; stroke-dasharray: .1 3 }
g:hover polyline { stroke-width: 2.6 }
.account { margin-bottom: 14px }
.account p { margin: 8px 10px }
.account :is(th, td) { text-align: left; font-weight: 400; vertical-align: top }
.account td:nth-last-child(-n+2) { white-space: normal }
footer { color: var(--soft) }
)";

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
  const std::optional<double> loss = mean_loss(updates.last((updates.size() + 99) / 100));
  return loss ? fmt::format("{:#.4g}", *loss) : "";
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

std::string account_section(const std::string& name, const Account& account) {
  if (account.launches == 0 && account.incidents.empty()) return "";
  std::string html = fmt::format(R"(<div class="runs account"><p><b>{}</b>: {}</p>)", escaped(name), account.summary());
  if (account.incidents.empty()) return html + "</div>\n";
  html += "<table>\n<tr><th>" + join(Account::headings(), "<th>");
  for (const Account::Entry& entry : account.incidents) {
    html += "\n<tr>";
    for (const std::string& cell : Account::cells(entry)) html += "<td>" + escaped(cell);
  }
  return html + "\n</table></div>\n";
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

std::string page_of(const std::vector<Run>& runs, const std::vector<Account>& accounts) {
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

  const Figures figures = figures_of(runs);
  page += figures.html + "</main>\n";
  for (size_t run = 0; run < accounts.size(); ++run) page += account_section(runs.at(run).name, accounts[run]);
  return page + fmt::format("<footer>{}</footer>\n</html>\n", footnotes(runs, figures.stride));
}

}  // namespace weft::report
