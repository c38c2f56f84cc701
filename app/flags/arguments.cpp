#include "app/flags/arguments.hpp"

#include <algorithm>
#include <array>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <cctype>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/lines.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

namespace po = boost::program_options;

std::string plain_name(std::string_view spelling) {
  std::string name(spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size())));
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string_view stripped(std::string_view text) {
  return unicode::strip_right(unicode::strip_left(text));
}

// Without quotes round it, or a comment after it. A # inside a word belongs to the value.
std::string_view plain_value(std::string_view text, const std::string& place) {
  using Quotes = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Quotes, 4> quotes{{{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}};
  for (const auto& [open, close] : quotes) {
    if (!text.starts_with(open)) continue;
    const size_t end = text.find(close, open.size());
    const std::string_view rest = end == std::string_view::npos ? "?" : stripped(text.substr(end + close.size()));
    if (!rest.empty() && !rest.starts_with('#')) throw InputError("{}the quotes do not enclose the value.", place);
    return text.substr(open.size(), end - open.size());
  }
  for (size_t mark = text.find('#'); mark != std::string_view::npos; mark = text.find('#', mark + 1)) {
    const std::string_view before = stripped(text.substr(0, mark));
    if (mark == 0 || before.size() < mark) return before;
  }
  return text;
}

}  // namespace

std::vector<Setting> split_command_line(const std::vector<std::string>& words,
                                        const std::map<std::string, Arity>& known) {
  po::options_description options;
  for (const auto& [name, arity] : known) {
    const std::string spelling = name.size() == 1 ? fmt::format("{0},{0}", name) : name;
    if (arity == Arity::optional) {
      options.add_options()(spelling.c_str(), po::value<std::string>()->implicit_value(""));
    } else {
      options.add_options()(spelling.c_str(), new po::untyped_value(arity == Arity::none));
    }
  }
  std::vector<std::string> plain = words;
  for (std::string& word : plain) {
    if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
  }
  std::vector<Setting> settings;
  try {
    const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    for (const po::option& option :
         po::command_line_parser(plain).options(options).style(style).allow_unregistered().run().options) {
      Setting& setting = settings.emplace_back(Setting{plain_name(option.string_key)});
      // Boost takes the next flag for a value that is missing.
      if (!option.value.empty() && (setting.name.empty() || !option.value[0].starts_with("--")))
        setting.value = option.value[0];
    }
  } catch (const po::error& error) {
    throw InputError("{}. See --help.", error.what());
  }
  return settings;
}

std::vector<Setting> read_deck(const Path& path) {
  if (std::error_code absent; std::filesystem::is_directory(path, absent)) {
    throw InputError(
        "--input {} is a folder, but a deck is a file of flags. A job script takes the deck first, and DATA after it.",
        path.string());
  }
  std::vector<Setting> settings;
  const auto add_line = [&](std::string_view whole_line, int64_t number) {
    const std::string place = fmt::format("{}, line {}: ", path.string(), number);
    const std::string_view line = stripped(whole_line);
    if (line.empty() || line.starts_with('#')) return;
    const size_t end = std::min(line.find_first_of("=#"), line.size());
    std::string name = plain_name(stripped(line.substr(0, end)));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (name.empty() || name.find_first_of(" \t:") != std::string::npos)
      throw InputError("{}expected `name = value`. A deck has one flag on each line, such as `shard-size = 8`.", place);
    settings.push_back({name, std::nullopt, place});
    if (end < line.size() && line[end] == '=')
      settings.back().value = plain_value(stripped(line.substr(end + 1)), place);
  };
  // No name or value has a CR in it, so one can only end a line.
  lines::for_each(read_file(path, limits::kDeckBytes), {.cr_ends_line = true}, path.string(), add_line);
  return settings;
}

}  // namespace weft
