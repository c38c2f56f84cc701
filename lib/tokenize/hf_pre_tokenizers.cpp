#include <algorithm>
#include <array>
#include <cctype>

#include "tokenize/hf_steps.hpp"
#include "tokenize/json_node.hpp"
#include "tokenize/pattern.hpp"
#include "tokenize/white_space.hpp"

namespace weft {
namespace {

using Pieces = std::vector<std::string_view>;

// What becomes of the matches.
enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

Behavior read_behavior(const JsonNode& node) {
  constexpr std::array kNames{"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"};
  const auto* found = std::ranges::find_if(kNames, [&](const char* name) { return node.is(name); });
  node.require(found != kNames.end(), "Isolated, Removed, Contiguous, MergedWithPrevious or MergedWithNext");
  return static_cast<Behavior>(found - kNames.begin());
}

void split_at(std::string_view text, const std::vector<Pattern::Match>& matches, Behavior behavior, bool invert,
              Pieces& pieces) {
  size_t begin = 0;  // of the piece in the making
  size_t end = 0;
  bool after_match = false;
  const auto finish = [&] {
    if (end > begin) pieces.emplace_back(text.data() + begin, end - begin);
    begin = end;
  };
  const auto add = [&](size_t new_end, bool is_match) {
    const bool joins = (behavior == Behavior::contiguous && is_match == after_match) ||
                       (behavior == Behavior::merged_with_previous && is_match && !after_match) ||
                       (behavior == Behavior::merged_with_next && !is_match && after_match);
    if (!joins) finish();
    end = new_end;
    if (behavior == Behavior::removed && is_match) begin = end;
    after_match = is_match;
  };
  for (const Pattern::Match& match : matches) {
    if (match.begin > end) add(match.begin, invert);
    add(match.end, !invert);
  }
  if (end < text.size()) add(text.size(), invert);
  finish();
}

template <class Test>
PreTokenizer split_at_characters(Test test, Behavior behavior) {
  return [=, matches = std::vector<Pattern::Match>()](std::string_view text, bool, Pieces& pieces) mutable {
    matches.clear();
    for (size_t at = 0; at < text.size();) {
      const unicode::Character next = unicode::decode(text, at);
      if (test(next.code)) matches.push_back({at, at + next.bytes});
      at += next.bytes;
    }
    split_at(text, matches, behavior, false, pieces);
  };
}

PreTokenizer read_metaspace(const JsonNode& step) {
  const std::string& mark = step["replacement"].text();
  step["replacement"].require(!mark.empty() && unicode::decode(mark, 0).bytes == mark.size(), "one character");
  const std::string scheme = prepend_scheme_of(step);
  return [mark, always = scheme == "always", first = scheme == "first", splits = !step["split"].is_off(),
          pattern = Pattern::literal(mark),
          marked = std::string()](std::string_view text, bool is_start, Pieces& pieces) mutable {
    marked.clear();
    if ((always || (first && is_start)) && !text.starts_with(' ') && !text.starts_with(mark)) marked = mark;
    for (const char byte : text) {
      if (byte == ' ') {
        marked += mark;
      } else {
        marked += byte;
      }
    }
    if (!splits) return pieces.push_back(marked);
    split_at(marked, pattern.find_all(marked), Behavior::merged_with_next, false, pieces);
  };
}

}  // namespace

std::string prepend_scheme_of(const JsonNode& step) {
  const JsonNode scheme = step["prepend_scheme"];
  if (step["add_prefix_space"].is_off()) return "never";
  if (scheme.json().is_null()) return "always";
  scheme.require(scheme.is("always") || scheme.is("first") || scheme.is("never"), "always, first or never");
  return scheme.text();
}

PreTokenizer read_pre_tokenizer(const JsonNode& step) {
  const JsonNode type = step["type"];
  if (type.is("Metaspace")) return read_metaspace(step);
  if (type.is("WhitespaceSplit")) return split_at_characters(is_white_space, Behavior::removed);
  if (type.is("Digits")) {
    const auto is_digit = [](char32_t code) {
      return code < 0x80 ? code >= '0' && code <= '9' : unicode::major_category(code) == 'N';
    };
    return split_at_characters(is_digit, step["individual_digits"].is_on() ? Behavior::isolated : Behavior::contiguous);
  }
  if (type.is("Punctuation")) {
    const auto is_punctuation = [](char32_t code) {
      return code < 0x80 ? std::ispunct(static_cast<int>(code)) != 0 : unicode::major_category(code) == 'P';
    };
    const JsonNode behavior = step["behavior"];
    return split_at_characters(is_punctuation, behavior.is_unset() ? Behavior::isolated : read_behavior(behavior));
  }
  if (type.is("ByteLevel")) {
    return [spaced = std::string()](std::string_view text, bool, Pieces& pieces) mutable {
      pieces.push_back(text.starts_with(' ') ? text : spaced.assign(" ").append(text));
    };
  }
  step.require(type.is("Split"), "ByteLevel, Digits, Metaspace, Punctuation, Split or WhitespaceSplit");
  return [pattern = read_pattern(step["pattern"]), behavior = read_behavior(step["behavior"]),
          invert = step["invert"].is_on()](std::string_view text, bool, Pieces& pieces) mutable {
    split_at(text, pattern.find_all(text), behavior, invert, pieces);
  };
}

}  // namespace weft
