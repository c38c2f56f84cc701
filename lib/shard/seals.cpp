#include "shard/seals.hpp"

#include <algorithm>

namespace weft {

Tensor Seals::next_rows(int64_t count) {
  if (2 * (std::ssize(entries_) + count) > kJournalSize) settle();
  if (entries_.empty()) device_.zero(journal_);
  return journal_.matrix(2 * std::ssize(entries_), count, 2);
}

void Seals::seal(const std::string& name, ConstTensor values, std::span<const Range> stepped) {
  Named* array = named(name);
  array->second.values = values;
  if (values.empty()) return;
  const Tensor sums = next_rows(1);
  entries_.push_back({Entry::Kind::seal, array});
  device_.checksum(sums.col_range(0, 1), values, 0);
  for (const Range range : stepped) device_.checksum(sums.col_range(1, 1), values.flat(range), range.begin);
}

void Seals::expect_copy(const std::string& name, const std::string& source) {
  next_rows(1);
  entries_.push_back({Entry::Kind::copy, named(name), named(source)});
}

void Seals::check(const std::string& name) {
  Named* array = named(name);
  if (array->second.values.empty()) return;
  device_.checksum(next_rows(1).col_range(0, 1), array->second.values, 0);
  entries_.push_back({Entry::Kind::check, array});
}

void Seals::check_all() {
  for (const Named& array : arrays_) check(array.first);
}

Tensor Seals::step(const std::array<const char*, StateChecksums::kArrays>& names) {
  const Tensor sums = next_rows(StateChecksums::kArrays);
  for (const char* name : names) entries_.push_back({Entry::Kind::step, named(name)});
  return sums;
}

void Seals::fetch() {
  if (!entries_.empty()) device_.download(on_host_.data, journal_);
}

void Seals::judge() {
  const uint64_t* words = on_host_.as<uint64_t>();
  for (const auto& [kind, entry, source] : entries_) {
    auto& [name, array] = *entry;
    const uint64_t first = *words++;
    const uint64_t second = *words++;
    switch (kind) {
      case Entry::Kind::seal:
        array.whole = first;
        array.stepped = second;
        break;
      case Entry::Kind::check:
        if (first != array.whole) changed_.insert(name);
        break;
      case Entry::Kind::copy:
        if (source->second.whole != array.whole) changed_.insert(source->first);
        break;
      case Entry::Kind::step:
        if (first != array.stepped) changed_.insert(name);
        array.whole += second - first;
        array.stepped = second;
        break;
    }
  }
  entries_.clear();
}

void Seals::settle() {
  fetch();
  device_.synchronize();
  judge();
}

const Seals::Named* Seals::find(ConstTensor values) const {
  const auto found =
      std::ranges::find(arrays_, values.data, [](const Named& array) { return array.second.values.data; });
  return found == arrays_.end() ? nullptr : &*found;
}

}  // namespace weft
