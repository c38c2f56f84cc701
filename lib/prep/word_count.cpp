#include "prep/prep_texts.hpp"

#include "core/activity.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

struct alignas(64) Counter {
  WordCounts counted;
};

template <class T>
void send_array(const Communicator& ranks, std::span<const T> values, int to) {
  const size_t size = values.size();
  ranks.send(std::as_bytes(std::span(&size, 1)), to);
  ranks.send(std::as_bytes(values), to);
}

template <class T>
std::vector<T> receive_array(const Communicator& ranks, int from) {
  size_t size = 0;
  ranks.receive(std::as_writable_bytes(std::span(&size, 1)), from);
  std::vector<T> values(size);
  ranks.receive(std::as_writable_bytes(std::span(values)), from);
  return values;
}

// Up a binary tree, so that rank 0 merges only log2(ranks) tables.
void merge_to_root(const Communicator& ranks, WordCounts& counted) {
  for (int step = 1; step < ranks.size(); step *= 2) {
    if (ranks.rank() % (2 * step) != 0) {
      std::string words;
      for (int32_t word = 0; word < counted.words.size(); ++word) words.append(counted.words[word]) += ' ';
      send_array<char>(ranks, words, ranks.rank() - step);
      send_array<int64_t>(ranks, counted.counts, ranks.rank() - step);
      counted = {};
      return;
    }
    if (ranks.rank() + step >= ranks.size()) continue;
    const std::vector<char> words = receive_array<char>(ranks, ranks.rank() + step);
    const std::vector<int64_t> counts = receive_array<int64_t>(ranks, ranks.rank() + step);
    size_t next = 0;
    unicode::for_each_word({words.data(), words.size()},
                           [&](std::string_view word) { counted.add(word, counts[next++]); });
    activity::tick();
  }
}

}  // namespace

WordCounts count_words(const ChunkPool& pool, const TextSource& source) {
  std::vector<Counter> counters(pool.workers());
  source.for_each(pool, "counting words", [&](int worker, int64_t /*index*/, const Chunk& chunk) {
    unicode::for_each_word(chunk.text, [&](std::string_view word) { counters[worker].counted.add(word, 1); });
  });
  WordCounts total = std::move(counters[0].counted);
  pool.world().together([&] {
    for (; counters.size() > 1; counters.pop_back()) {
      const WordCounts& part = counters.back().counted;
      for (int32_t word = 0; word < part.words.size(); ++word) total.add(part.words[word], part.counts[word]);
      activity::tick();
    }
  });
  merge_to_root(pool.world().all(), total);
  return total;
}

}  // namespace weft
