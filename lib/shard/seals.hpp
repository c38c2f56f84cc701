#pragma once

#include <array>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "kernels/device.hpp"

namespace weft {

// The checksums that the named arrays of one device should have. Nothing here waits for the device: checksums are
// queued into a journal there, which the host reads after its next wait.
class Seals {
 public:
  static constexpr int64_t kJournalSize = 128;

  // Both are flat i64 arrays of that size, the second in host memory.
  Seals(Device& device, Tensor journal, Tensor on_host) : device_(device), journal_(journal), on_host_(on_host) {}

  // Takes the array as it is now to be right. `stepped` is what the optimizer passes over. An absent array is no longer
  // guarded.
  void seal(const std::string& name, ConstTensor values, std::span<const Range> stepped = {});

  // For an array that has just been copied from `source`, and sealed. No change then slips between the two.
  void expect_copy(const std::string& name, const std::string& source);

  void check(const std::string& name);
  void check_all();

  // The StateChecksums::sums of one step of the optimizer, which checks these arrays and seals them anew.
  Tensor step(const std::array<const char*, StateChecksums::kArrays>& names);

  // Call the first just before the device is synchronised, and the second just after. The third does all of that.
  void fetch();
  void judge();
  void settle();

  // The arrays that have ever failed a check.
  const std::set<std::string>& changed() const { return changed_; }

  // By the array's address, when all is settled. Null if it is not guarded here.
  struct Array {
    ConstTensor values;
    uint64_t whole = 0;
    uint64_t stepped = 0;
  };
  using Named = std::pair<const std::string, Array>;
  const Named* find(ConstTensor values) const;

 private:
  // Each has two words of the journal.
  struct Entry {
    enum class Kind {
      seal,   // of the whole, and of what is stepped
      check,  // of the whole
      copy,   // unused
      step,   // of what is stepped, before and after
    };
    Kind kind;
    Named* array;
    const Named* source = nullptr;
  };

  Tensor next_rows(int64_t count);
  Named* named(const std::string& name) { return &*arrays_.try_emplace(name).first; }

  Device& device_;
  Tensor journal_;
  Tensor on_host_;
  std::map<std::string, Array> arrays_;  // tests/faults/flip_bit.py looks for these
  std::vector<Entry> entries_;
  std::set<std::string> changed_;
};

}  // namespace weft
