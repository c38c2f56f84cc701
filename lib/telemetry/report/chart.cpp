#include "telemetry/report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

namespace weft::report {
namespace {

constexpr double kLeft = 44, kRight = kWidth - 14, kTop = 8, kBottom = kHeight - 22;
constexpr double kLogarithmicSpread = 8;
constexpr size_t kMostDots = 50;
constexpr size_t kColours = 8;

// Maps values to pixels.
struct Axis {
  double least, most, from, to;
  bool logarithmic = false;

  double operator()(double value) const {
    const double share = logarithmic ? std::log(std::max(value, least / 10) / least) / std::log(most / least)
                                     : (value - least) / (most - least);
    return from + std::clamp(share, -1.0, 2.0) * (to - from);
  }

  // About five round values, at least `finest` apart on a linear axis.
  std::vector<double> ticks(double finest) const {
    std::vector<double> values;
    const auto add = [&](double value) {
      if (value >= least && value <= most) values.push_back(value);
    };
    if (logarithmic) {
      const double decades = std::log10(most / least);
      const auto stride = static_cast<int>(std::ceil(decades / 6));
      for (auto power = static_cast<int>(std::floor(std::log10(least))); std::pow(10, power) <= most; power += stride) {
        for (const double digit : {1, 2, 5}) {
          if (digit == 1 || decades < 2.5) add(digit * std::pow(10, power));
        }
      }
      return values;
    }
    const double rough = std::max((most - least) / 6, finest);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const std::array<double, 4> digits{1, 2, 5, 10};
    const double step =
        decade * *std::ranges::find_if(digits, [&](double digit) { return digit * decade >= rough || digit == 10; });
    for (int i = 0; i < 8; ++i) add((std::ceil(least / step) + i) * step);
    return values;
  }
};

Axis value_axis(const LineChart& chart) {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  for (const bool faint : {false, true}) {
    if (least <= most) break;
    for (const Curve& curve : chart.curves) {
      if ((curve.style == Curve::Style::faint) != faint) continue;
      for (const Point& point : curve.points) {
        least = std::min(least, point.least);
        // The first few updates of a long run would flatten all the rest.
        most = std::max(most, &point == &curve.points.front() ? point.mean : point.most);
      }
    }
  }
  if (least > most) return {0, 1, kBottom, kTop};
  if (!chart.from_zero && least > 0 && most > kLogarithmicSpread * least) {
    const double margin = std::pow(most / least, 0.04);
    return {least / margin, most * margin, kBottom, kTop, true};
  }
  if (chart.from_zero) least = std::min(least, 0.0);
  const double margin = std::max({0.05 * (most - least), 1e-3 * std::abs(most), most == 0 ? 1.0 : 0.0});
  return {least == 0 ? 0 : least - margin, most + margin, kBottom, kTop};
}

std::string draw_curve(const Curve& curve, const Axis& x, const Axis& y) {
  std::string line;
  std::string band;
  for (const Point& point : curve.points) line += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.mean));
  if (std::ranges::any_of(curve.points, [](const Point& point) { return point.least < point.most; })) {
    for (const Point& point : curve.points) band += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.most));
    for (const Point& point : curve.points | std::views::reverse)
      band += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.least));
  }
  constexpr std::array styles{"line", "line", "dashed", "faint"};
  std::string svg = fmt::format(R"(<g class="{} {}"><title>{}</title>)", run_class(curve.run),
                                styles.at(static_cast<size_t>(curve.style)), escaped(curve.label));
  if (!band.empty()) svg += fmt::format(R"(<polygon points="{}"/>)", band);
  svg += fmt::format(R"(<polyline points="{}"/>)", line);
  if (curve.points.size() == 1 || (curve.style == Curve::Style::dots && curve.points.size() <= kMostDots)) {
    for (const Point& point : curve.points) {
      svg +=
          fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.6"><title>{}: {:.5g} at update {:.0f}</title></circle>)",
                      x(point.x), y(point.mean), escaped(curve.label), point.mean, point.x);
    }
  }
  return svg + "</g>\n";
}

}  // namespace

std::string text_at(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escaped(text));
}

std::string draw(const LineChart& chart) {
  const Axis x{chart.first_x, std::max(chart.last_x, chart.first_x + 1), kLeft, kRight};
  const Axis y = value_axis(chart);
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", kWidth, kHeight);
  for (const double value : y.ticks(0)) {
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y(value), kRight);
    svg += text_at(kLeft - 6, y(value) + 3.5, "end", short_number(value, 6));
  }
  for (const double value : x.ticks(1)) {
    svg += fmt::format(R"(<path class="axis" d="M{:.1f} {}v4"/>)", x(value), kBottom);
    svg += text_at(x(value), kBottom + 16, "middle", short_number(value, 9));
  }
  svg += fmt::format(R"(<path class="axis" d="M{} {}H{}"/>)", kLeft, kBottom, kRight);
  if (y.logarithmic) svg += text_at(kRight, kTop + 8, "end", "log scale");

  // An inner svg element cuts off what leaves it.
  svg += fmt::format(R"(<svg width="{0}" height="{1}" viewBox="0 0 {0} {1}">)", kWidth, kBottom + 1);
  for (const bool faint : {true, false}) {
    for (const Curve& curve : chart.curves) {
      if ((curve.style == Curve::Style::faint) == faint && !curve.points.empty()) svg += draw_curve(curve, x, y);
    }
  }
  svg += "</svg>";
  std::set<std::pair<size_t, long>> marked;
  for (const Mark& mark : chart.marks) {
    if (!marked.emplace(mark.run, std::lround(x(mark.x) / 4)).second) continue;
    svg += fmt::format(
        R"(<path class="{} mark" d="M{:.1f} {}l3.5 6h-7z"><title>resumed after update {:.0f}</title></path>)",
        run_class(mark.run), x(mark.x), kBottom - 6, mark.x);
  }
  return svg + "</svg>";
}

std::string draw(const std::vector<BarRow>& rows, std::string_view unit) {
  constexpr double left = 88, right = kWidth - 56, gap = 7;
  double most = 0;
  size_t runs = 1;
  for (const BarRow& row : rows) {
    for (const double value : row.values) most = std::max(most, value);
    runs = std::max(runs, row.values.size());
  }
  const int decimals = most >= 100 ? 0 : (most >= 10 ? 1 : (most >= 1 ? 2 : 3));
  const double roomy =
      (kHeight / static_cast<double>(std::max<size_t>(rows.size(), 1)) - gap) / static_cast<double>(runs);
  const double bar = std::clamp(roomy, 9.5, 22.0);
  const double pitch = bar * static_cast<double>(runs) + gap;
  std::string svg = fmt::format(R"(<svg class="bars" viewBox="0 0 {} {:.0f}" role="img">)", kWidth,
                                std::max(kHeight, pitch * static_cast<double>(rows.size())));
  double top = gap / 2;
  for (const BarRow& row : rows) {
    svg += text_at(left - 8, top + (pitch - gap) / 2 + 3, "end", row.label);
    for (size_t run = 0; run < row.values.size(); ++run) {
      const double value = row.values[run];
      if (value <= 0) continue;
      const double y = top + bar * static_cast<double>(run);
      const double width = std::max((right - left) * value / most, 1.0);
      svg += fmt::format(R"(<rect class="{}" x="{}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="1.5"/>)",
                         run_class(run), left, y, width, bar - 1.5);
      svg += text_at(left + width + 5, y + bar / 2 + 2.5, "start", fmt::format("{:.{}f} {}", value, decimals, unit));
    }
    top += pitch;
  }
  return svg + "</svg>";
}

std::string run_class(size_t run) {
  return fmt::format("r{}", run % kColours);
}

std::string short_number(double value, int digits) {
  const double size = std::abs(value);
  if (size == 0) return "0";
  if (size < 0.01 || size >= 1e15) {
    const std::string text = fmt::format("{:.{}e}", value, digits - 1);
    const size_t mark = text.find('e');
    return fmt::format("{:g}e{}", std::stod(text.substr(0, mark)), std::stoi(text.substr(mark + 1)));
  }
  constexpr std::array suffixes{"", "k", "M", "B", "T", "P"};
  value = std::stod(fmt::format("{:.{}g}", value, digits));  // so that 999.7 becomes 1k
  size_t suffix = 0;
  for (; std::abs(value) >= 1000; ++suffix) value /= 1000;
  return fmt::format("{:.10g}{}", value, suffixes.at(suffix));
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

}  // namespace weft::report
