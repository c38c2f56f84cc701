#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

std::string format_count(std::int64_t count);  // 124,439,808
std::string format_bytes(std::int64_t bytes);  // 1.46 GiB
std::string format_duration(double seconds);   // 4:07 or 1:04:07

// "1 rank", "1,024 ranks", "2 micro-batches"
std::string count_of(std::int64_t count, std::string_view noun);

// Without leading and trailing ASCII white space.
std::string_view trim(std::string_view text);

// \n, or \r for a text that has no \n, as old Macs saved them.
char line_end_of(std::string_view text);

// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);

}  // namespace weft
