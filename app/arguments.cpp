#include "app/arguments.hpp"

#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

namespace po = boost::program_options;

constexpr int64_t kMaxDeckBytes = 1 << 20;

std::string plain_name(std::string_view spelling) {
  std::string name(spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size())));
  std::ranges::replace(name, '_', '-');
  return name;
}

// Without quotes round it, or a comment after it. A # inside a word belongs to the value.
std::string_view plain_value(std::string_view text, const std::string& place) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    const size_t end = text.find(text[0], 1);
    const std::string_view rest = end == std::string_view::npos ? "?" : trim(text.substr(end + 1));
    if (!rest.empty() && !rest.starts_with('#')) throw InputError("{}the quotes do not enclose the value.", place);
    return text.substr(1, end - 1);
  }
  return text.starts_with('#') ? "" : trim(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

}  // namespace

std::vector<Setting> split_command_line(const std::vector<std::string>& words,
                                        const std::map<std::string, bool>& takes_value) {
  po::options_description known;
  for (const auto& [name, has_value] : takes_value) {
    const std::string spelling = name.size() == 1 ? fmt::format("{0},{0}", name) : name;
    known.add_options()(spelling.c_str(), new po::untyped_value(!has_value));
  }
  std::vector<std::string> plain = words;
  for (std::string& word : plain) {
    if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
  }
  std::vector<Setting> settings;
  try {
    const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    for (const po::option& option :
         po::command_line_parser(plain).options(known).style(style).allow_unregistered().run().options) {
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
  std::error_code not_regular;
  const auto size = std::filesystem::file_size(path, not_regular);
  if (!not_regular && size > kMaxDeckBytes)
    throw InputError("{} is too large to be an input deck. Check --input.", path.string());
  std::string text = read_file(path);
  if (text.find('\0') != std::string::npos) {
    throw InputError("{} is not an input deck: it is binary, or UTF-16. Save it as UTF-8 text.", path.string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');

  std::vector<Setting> settings;
  int64_t number = 0;
  for (const std::string& whole_line : split(text, '\n')) {
    const std::string place = fmt::format("{}, line {}: ", path.string(), ++number);
    const std::string_view line = trim(whole_line);
    if (line.empty() || line.starts_with('#')) continue;
    const size_t end = std::min(line.find_first_of("=#"), line.size());
    const std::string name = plain_name(trim(line.substr(0, end)));
    if (name.empty() || name.find_first_of(" \t") != std::string::npos)
      throw InputError("{}expected `name = value`.", place);
    settings.push_back({name, std::nullopt, place});
    if (end < line.size() && line[end] == '=') settings.back().value = plain_value(trim(line.substr(end + 1)), place);
  }
  return settings;
}

}  // namespace weft
