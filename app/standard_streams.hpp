#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.hpp"

namespace weft {

// Lines of rank 0's standard input. Waiting for the user counts as progress, so the watchdog lets them think.
class LineReader {
 public:
  // Collective. At least one line unless the input has ended, and of those that are there already up to `most`. Throws
  // for one that core/lines.hpp refuses.
  std::vector<std::string> next_lines(const World& world, int64_t most);

 private:
  std::optional<std::string> next();
  bool has_line_ready();
  void fill(int milliseconds);

  std::string buffer_;
  size_t start_ = 0;  // of the next line in the buffer
  int64_t count_ = 0;
  bool ended_ = false;
};

// Collective. Writes every rank's numbered texts to rank 0's standard output, in the order of their numbers.
using NumberedTexts = std::vector<std::pair<int64_t, std::string>>;
void print_in_order(NumberedTexts texts, const World& world);

}  // namespace weft
