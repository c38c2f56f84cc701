#pragma once

#include <optional>
#include <span>

#include "telemetry/report/page.hpp"

// What the report draws of its runs.
namespace weft::report {

struct Figures {
  std::string html;
  int64_t stride;  // the updates in one point of a line
};
Figures figures_of(const std::vector<Run>& runs);

// By tokens, over the updates whose loss is finite.
std::optional<double> mean_loss(std::span<const Update> updates);

}  // namespace weft::report
