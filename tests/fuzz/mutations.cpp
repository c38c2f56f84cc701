#include "mutations.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "core/folder.hpp"
#include "core/text.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace weft::fuzz {
namespace {

constexpr size_t npos = std::string::npos;

// A value of JSON in any text, such as a line of a log.
struct Value {
  size_t key = 0;  // where that begins, if it has one, and else the value
  size_t begin = 0;
  size_t end = 0;
  size_t parent = npos;

  bool has_key() const { return key < begin; }
};

size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n';) at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

std::vector<Value> values_in(std::string_view text) {
  std::vector<Value> values;
  size_t open = npos;
  size_t key = npos;
  for (size_t at = 0, end = 0; at < text.size(); at = std::max(end, at + 1)) {
    const std::string_view rest = text.substr(at);
    const bool opens = rest[0] == '[' || rest[0] == '{';
    if ((rest[0] == ']' || rest[0] == '}') && open != npos) {
      values[open].end = at + 1;
      open = values[open].parent;
    } else if (rest[0] == '"') {
      end = end_of_string(text, at);
    } else if (rest[0] == '-' || (rest[0] >= '0' && rest[0] <= '9')) {
      end = std::min(text.find_first_not_of("0123456789.e-", at), text.size());
    } else if (rest.starts_with("true") || rest.starts_with("null") || rest.starts_with("false")) {
      end = at + (rest[0] == 'f' ? 5 : 4);
    }
    if (end > at && text.substr(end).starts_with(':')) {
      key = at;
    } else if (end > at || opens) {
      values.push_back({std::min(std::exchange(key, npos), at), at, opens ? text.size() : end, open});
      if (opens) open = values.size() - 1;
    }
  }
  return values;
}

// With their quotes.
void add_literals(const Path& path, std::set<std::string>& words) {
  for (const std::string& name : list_folder(path)) add_literals(path / name, words);
  if (kind_of(path) == PathKind::folder) return;
  for (const std::string& line : split(read_file(path), '\n')) {
    if (line.starts_with("#include")) continue;
    for (size_t at = line.find('"'); at != npos; at = line.find('"', end_of_string(line, at))) {
      const std::string word = line.substr(at, end_of_string(line, at) - at);
      if (word.size() > 2 && word.size() < 40 && word.ends_with('"') && word.find_first_of("{}\\") == npos)
        words.insert(word);
    }
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  // Half of the time by their sizes, so that a long one gets its share and a short one its turn.
  size_t part_of(const Parts& parts) {
    if (below(2) == 0) return below(parts.size());
    size_t byte = below(join(parts, " ").size() + 1);
    size_t part = 0;
    while (byte > parts[part].size()) byte -= parts[part++].size() + 1;
    return part;
  }

  void mutate(std::string& text) {
    const std::string before = text;
    const size_t kind = below(12);
    if (kind == 0) replace_number(text);
    if (kind == 1) copy_line(text, before);
    if (kind == 2) graft(text, before);
    if (kind > 2 && kind < 9) edit_value(text);
    if (text != before) return;
    text.resize(before.size() + 64 + before.size() / 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), before.size(), text.size()));
  }

  void copy_line(std::string& text, const std::string& from) {
    const std::vector<std::string> lines = split(from, '\n');
    const size_t end = text.find('\n', below(text.size() + 1));
    text.insert(end == npos ? 0 : end + 1, one_of(lines) + '\n');
  }

  // In place of a value or before it, and where possible of one with the same key.
  void graft(std::string& text, const std::string& from) {
    const std::vector<Value> given = values_in(from);
    const std::vector<Value> own = values_in(text);
    if (given.empty() || own.empty()) return;
    const Value source = choose(given);
    const std::string key = from.substr(source.key, source.begin - source.key);
    const std::string value = from.substr(source.begin, source.end - source.begin);
    const auto is_twin = [&](const Value& other) { return text.compare(other.key, other.begin - other.key, key) == 0; };
    const auto twin = std::find_if(own.begin() + static_cast<ptrdiff_t>(below(own.size())), own.end(), is_twin);
    const Value target = twin != own.end() ? *twin : choose(own);
    if (target.has_key() == source.has_key() && (source.has_key() ? twin == own.end() : below(2) == 0)) {
      text.insert(target.key, key + value + ",");
    } else {
      text.replace(target.begin, target.end - target.begin, value);
    }
  }

  size_t below(size_t count) { return random_() % count; }

 private:
  template <class T>
  const T& one_of(const std::vector<T>& list) {
    return list[below(list.size())];
  }

  // Mostly by a walk from the top, since a table of a thousand symbols deserves no more turns than a key beside it.
  Value choose(const std::vector<Value>& values) {
    if (below(3) == 0) return one_of(values);
    size_t chosen = npos;
    do {
      std::vector<size_t> children;
      for (size_t index = 0; index < values.size(); ++index) {
        if (values[index].parent == chosen) children.push_back(index);
      }
      if (children.empty()) break;
      chosen = one_of(children);
    } while (below(values[chosen].parent == npos ? 32 : 5) != 0);
    return values[chosen];
  }

  const std::string& number() {
    static const std::vector<std::string> numbers = split(
        "0 1 2 3 4 8 -1 255 256 4096 32767 65536 1048576 16777216 2147483647 2147483648 4294967296 999999999999999 "
        "2305843009213693951 4611686018427387904 9223372036854775807 -9223372036854775808 18446744073709551615 0.5 "
        "1e15 3e38 1e-44 1e308 -1e308 1e-300",
        ' ');
    return one_of(numbers);
  }

  const std::string& word() {
    static const std::vector<std::string> words = [] {
      std::set<std::string> found;
      for (const Path& path : sources()) add_literals(source_path(path), found);
      return std::vector(found.begin(), found.end());
    }();
    return one_of(words);
  }

  std::string any_value() {
    static const std::vector<std::string> odd =
        split(R"(null true false true false [] {} [[1,2]] NaN 1e999 "" "\u0020" "." ".." "../x" "a\nb" "a\u0000b" )"
              R"("\ud800" "\ud83d\ude00" "\u2581" "<script>" "(a*)*b")",
              ' ');
    const size_t kind = below(11);
    if (kind < 3) return number();
    if (kind < 6) return one_of(odd);
    if (kind < 9) return word();
    return kind == 9 ? "[" + any_value() + "]" : "{" + word() + ":" + any_value() + "}";
  }

  // Inside a string too, which may hold JSON itself.
  void replace_number(std::string& text) {
    const size_t begin = text.find_first_of("0123456789", below(text.size() + 1));
    if (begin != npos) text.replace(begin, text.find_first_not_of("0123456789.e", begin) - begin, number());
  }

  void edit_value(std::string& text) {
    const std::vector<Value> values = values_in(text);
    if (values.empty()) return;
    const Value value = choose(values);
    const size_t kind = below(16);
    const size_t size = value.end - value.begin;
    if (kind < 2) {
      const bool is_last = text[value.end] != ',';
      const size_t begin =
          is_last && value.parent != npos ? std::min(text.rfind(',', value.key), value.key) : value.key;
      text.erase(begin, value.end - begin + (is_last ? 0 : 1));
    } else if (kind < 6) {
      text.insert(value.key, (value.has_key() ? word() + ":" : "") + any_value() + ",");
    } else if (kind == 6) {
      const size_t depth = below(8) == 0 ? 200 : 1;
      text.insert(value.end, depth, ']').insert(value.begin, depth, '[');
    } else if (kind == 7) {
      const std::string entry = text.substr(value.key, value.end - value.key) + ",";
      for (size_t copies = size < 200 ? 1 + below(80) : 1; copies > 0; --copies) text.insert(value.key, entry);
    } else if (const char first = text[value.begin]; kind < 12 && first != '[' && first != '{') {
      const std::string flipped = first == 't' ? "false" : "true";
      text.replace(value.begin, size, first == '"' ? word() : (first > '9' ? flipped : number()));
    } else {
      text.replace(value.begin, size, any_value());
    }
  }

  std::minstd_rand random_;
};

}  // namespace

void mutate(Parts& parts, unsigned seed) {
  Mutator mutator(seed);
  std::string& part = parts[mutator.part_of(parts)];
  mutator.below(64) == 0 && !part.empty() ? part.clear() : mutator.mutate(part);
}

void cross(Parts& parts, const Parts& other, unsigned seed) {
  Mutator mutator(seed);
  const size_t from = mutator.part_of(other);
  const auto first_line = [](std::string_view part) { return part.substr(0, part.find('\n')); };
  size_t to = std::ranges::find(parts, first_line(other[from]), first_line) - parts.begin();  // a file of that name
  if (to == parts.size() && mutator.below(4) != 0) to = std::min(from, to);
  parts.resize(std::max(parts.size(), to + 1));
  const size_t kind = mutator.below(8);
  if (kind == 0 || parts[to].empty()) {
    parts[to] = other[from];
  } else if (kind == 1) {
    mutator.copy_line(parts[to], other[from]);
  } else {
    mutator.graft(parts[to], other[from]);
  }
}

}  // namespace weft::fuzz
