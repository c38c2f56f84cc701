// weft-parquet FILE PART PARTS [COLUMN]
//
// Writes a part of a Parquet file as JSON Lines. `weft prep` runs this program, so that no other loads Arrow. What is
// wrong with the file goes to standard error, and the exit code is then 2.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "weft_parquet.hpp"

int main(int argc, char** argv) {
  static std::array<char, 1 << 16> buffer;
  std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
  const auto write = [](const std::string& line) {
    if (std::fwrite(line.data(), 1, line.size(), stdout) != line.size()) std::_Exit(1);
  };
  try {
    if (argc != 4 && argc != 5)
      throw weft::ParquetRefusal("`weft prep` runs this program. Give Parquet files to that.\n");
    const auto column = argc == 5 ? std::optional<std::string>(argv[4]) : std::nullopt;
    weft::parquet_as_json_lines(argv[1], std::stoll(argv[2]), std::max(std::stoll(argv[3]), 1LL), column, write);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    std::_Exit(2);
  }
  return std::fflush(stdout) == 0 ? 0 : 1;
}
