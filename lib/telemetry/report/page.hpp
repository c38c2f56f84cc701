#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "telemetry/account.hpp"
#include "telemetry/report/history.hpp"

namespace weft::report {

inline constexpr std::string_view kPageOpening = "<!doctype html>";

struct Run {
  std::string name;
  History history;
};

// An HTML page that has no script and loads nothing. Its size does not grow with the number of updates. There is an
// account for each run, or none.
std::string page_of(const std::vector<Run>& runs, const std::vector<Account>& accounts = {});

}  // namespace weft::report
