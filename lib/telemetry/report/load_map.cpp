#include "telemetry/report/load_map.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "telemetry/report/chart.hpp"

namespace weft::report {
namespace {

constexpr double kMapLeft = 58, kMapRight = kWidth - 14, kMapTop = 8, kMapBottom = kHeight - 46;

// Shades lie a factor of root 2 apart, from a quarter of the mean to four times it. The first is for no tokens at all.
constexpr int kSteps = 4;
constexpr int kShades = 2 * kSteps + 2;

int shade_of(int64_t tokens, double mean) {
  if (tokens == 0) return 0;
  const auto step = static_cast<int>(std::lround(2 * std::log2(static_cast<double>(tokens) / mean)));
  return 1 + kSteps + std::clamp(step, -kSteps, kSteps);
}

// A cell is a stroke of length and width 1, which takes a few bytes.
std::string cell(size_t column, size_t row) {
  return fmt::format("M{} {}h1", column, row);
}

std::string cells(int shade, const std::string& strokes) {
  const int step = shade - 1 - kSteps;
  const char* kind = shade == 0 ? "idle" : (step == 0 ? "even" : (step < 0 ? "under" : "over"));
  const double opacity = shade == 0 || step == 0 ? 1 : static_cast<double>(std::abs(step)) / kSteps;
  return fmt::format(R"(<path class="{}" opacity="{}" d="{}"/>)", kind, opacity, strokes);
}

std::string placed(double left, double top, double cell_width, double cell_height, const std::string& paths) {
  return fmt::format(R"svg(<g class="cells" transform="translate({} {:.2f}) scale({:.5g} {:.5g})">{}</g>)svg", left,
                     top + cell_height / 2, cell_width, cell_height, paths);
}

std::string legend() {
  constexpr double width = 20, left = (kMapLeft + kMapRight - width * (kShades + 1)) / 2, top = kHeight - 24;
  constexpr std::array<const char*, kShades> labels{"idle", "¼", "", "½", "", "even", "", "2×", "", "4×"};
  std::string paths;
  std::string text;
  for (int shade = 0; shade < kShades; ++shade) {
    const int column = shade + (shade > 0 ? 1 : 0);
    paths += cells(shade, cell(column, 0));
    text += text_at(left + (column + 0.5) * width, top + 20, "middle", labels.at(shade));
  }
  return placed(left, top, width, 8, paths) + text;
}

}  // namespace

std::string draw_load_map(const std::vector<std::vector<int64_t>>& blocks) {
  const size_t experts = blocks.front().size();
  std::array<std::string, kShades> strokes;
  for (size_t row = 0; row < blocks.size(); ++row) {
    const double mean = std::accumulate(blocks[row].begin(), blocks[row].end(), 0.0) / static_cast<double>(experts);
    for (size_t column = 0; column < experts; ++column)
      strokes.at(shade_of(blocks[row][column], mean)) += cell(column, row);
  }
  std::string paths;
  for (int shade = 0; shade < kShades; ++shade) paths += cells(shade, strokes.at(shade));

  const double height = (kMapBottom - kMapTop) / static_cast<double>(blocks.size());
  const double middle = std::max(height / 2, 4.0);
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", kWidth, kHeight);
  svg += placed(kMapLeft, kMapTop, (kMapRight - kMapLeft) / static_cast<double>(experts), height, paths);
  svg += text_at(kMapLeft - 6, kMapTop + middle + 3.5, "end", "1st block");
  if (blocks.size() > 1) svg += text_at(kMapLeft - 6, kMapBottom - middle + 3.5, "end", "last");
  svg += text_at(kMapLeft, kMapBottom + 13, "start", "expert 0");
  svg += text_at(kMapRight, kMapBottom + 13, "end", std::to_string(experts - 1));
  return svg + legend() + "</svg>";
}

}  // namespace weft::report
