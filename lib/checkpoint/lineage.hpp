#pragma once

#include <compare>
#include <string>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

// Names one save, whatever its files are called and wherever they have been copied to.
struct SaveId {
  uint64_t launch = 0;   // random, and the same for all the saves of one launch
  int64_t saved_at = 0;  // microseconds since 1970, and later than in any save that it descends from

  bool empty() const { return *this == SaveId{}; }
  std::string text() const { return fmt::format("{:016x}-{:x}", launch, saved_at); }
  friend auto operator<=>(const SaveId&, const SaveId&) = default;
};

// A save's descent. The saves of a launch form a chain, so one entry for each earlier launch tells all its ancestors,
// those whose files are gone too.
struct Lineage {
  SaveId id;
  SaveId parent;
  std::vector<SaveId> earlier;  // from each earlier launch, the last save that this one descends from

  // Whether `save` is this one or an ancestor.
  bool includes(SaveId save) const {
    const auto covers = [&](SaveId last) { return last.launch == save.launch && save.saved_at <= last.saved_at; };
    return covers(id) || std::ranges::any_of(earlier, covers);
  }

  // Becomes that of the next save. A clock that is behind does no harm.
  void advance(uint64_t launch, int64_t now) {
    if (!id.empty() && id.launch != launch) earlier.push_back(id);
    parent = std::exchange(id, {launch, std::max(now, id.saved_at + 1)});
  }
};

}  // namespace weft
