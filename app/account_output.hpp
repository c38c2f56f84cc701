#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "telemetry/account.hpp"

// A run's account as `weft status` gives it.
namespace weft {

// Empty if nothing has been recorded.
std::string account_text(const Account& account);

nlohmann::ordered_json account_json(const Account& account);

}  // namespace weft
