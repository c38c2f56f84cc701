#pragma once

#include <string>
#include <string_view>
#include <vector>

// Charts as SVG. They take their look from the page's style sheet, in which class `rN` has the colour of run N.
namespace weft::report {

inline constexpr double kWidth = 400, kHeight = 230;

// The values at one or several neighbouring updates. All are finite.
struct Point {
  double x, mean, least, most;
};

struct Curve {
  enum class Style {
    line,
    dots,  // on a line
    dashed,
    faint,  // behind the others, and cut off where it leaves their range
  };

  size_t run = 0;
  Style style = Style::line;
  std::string label;
  std::vector<Point> points;
};

struct Mark {
  size_t run;
  double x;
};

struct LineChart {
  double first_x = 0;
  double last_x = 1;
  bool from_zero = false;  // otherwise the axis fits the values, and is logarithmic if they spread widely
  std::vector<Curve> curves;
  std::vector<Mark> marks;
};

struct BarRow {
  std::string label;
  std::vector<double> values;  // by run; none is negative
};

std::string draw(const LineChart& chart);
std::string draw(const std::vector<BarRow>& rows, std::string_view unit);

std::string text_at(double x, double y, const char* anchor, std::string_view text);
std::string run_class(size_t run);

// 950, 12.3k, 4.5M or 3e-5, to this many digits at most.
std::string short_number(double value, int digits);

// Text for an element or a quoted attribute.
std::string escaped(std::string_view text);

}  // namespace weft::report
