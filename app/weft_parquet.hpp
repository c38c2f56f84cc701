#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

namespace weft {

// What is wrong with a Parquet file, worded to follow its name.
class ParquetRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using ParquetLineSink = std::function<void(const std::string& line)>;

// Writes one of `parts` runs of the file's row groups as JSON Lines: that column of text, or else the columns of a
// conversation. A row with only nulls is an empty line. Throws ParquetRefusal.
void parquet_as_json_lines(const std::string& path, int64_t part, int64_t parts,
                           const std::optional<std::string>& column, const ParquetLineSink& write);

}  // namespace weft
