#pragma once

#include "restart/launch_log.hpp"

namespace weft {

// Whether two names may be one host's. A launcher may leave out the domain.
bool is_same_host(const std::string& one, const std::string& other);

// What ended a launch on these hosts, and who is at fault. `own_host` is the one that asked the others afterwards.
Incident diagnose(const LaunchLog& log, const std::vector<std::string>& hosts, const std::string& own_host);

}  // namespace weft
