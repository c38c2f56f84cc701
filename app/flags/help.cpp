// The text of --help.

#include <algorithm>
#include <cctype>
#include <utility>

#include "app/flags/flags.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr const char* kByDefault = "By default";
constexpr size_t kWidth = 110;
constexpr size_t kMostFlagsInFull = 30;

// Two columns. The right one is broken between words, and begins on a new line if the left one is too wide.
std::string row(const std::string& left, const std::string& right, size_t indent) {
  std::string lines = left;
  size_t column = left.size() + 2 > indent ? kWidth : left.size();
  for (const std::string& word : split(right, ' ')) {
    if (column + 1 + word.size() > kWidth) {
      lines += '\n';
      column = 0;
    }
    const size_t gap = column < indent ? indent - column : 1;
    lines.append(gap, ' ').append(word);
    column += gap + word.size();
  }
  return lines + "\n";
}

std::string searchable(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return letter == '_' ? '-' : std::tolower(letter); });
  return text.erase(0, text.find_first_not_of('-'));
}

}  // namespace

void Flags::tell_default(const std::string& name, const std::string& instead) {
  std::string& help = flags_.at(find(name).value()).help;
  help = fmt::format("{} {} {}.", trim(std::string_view(help).substr(0, help.find(kByDefault))), kByDefault, instead);
}

std::string Flags::explain(const std::function<bool(const Flag&)>& is_wanted) const {
  std::vector<const Flag*> wanted;
  for (const Flag& flag : flags_) {
    if (is_wanted(flag)) wanted.push_back(&flag);
  }
  std::string text;
  std::string section;
  std::vector<std::string> names;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Flag& flag = *wanted[i];
    if (std::exchange(section, flag.section) != flag.section) text += "\n" + section + ":\n";
    for (const std::string& name : flag.names) names.push_back(dashed(name));
    if (flag.is_foreign) {  // neighbours with one reason share it
      if (i + 1 < wanted.size() && wanted[i + 1]->help == flag.help) continue;
      text += row("", join(names, " "), 2) + row("", flag.help, 6);
    } else {
      const char* takes = flag.arity == Arity::none ? "" : (flag.arity == Arity::one ? " X" : " [X]");
      // A default that takes words is kept as a placeholder, such as 0.
      const bool shows_default = flag.arity != Arity::none && flag.help.find(kByDefault) == std::string::npos;
      const std::string value = shows_default ? flag.show() : "";
      text += row("  " + join(names, ", ") + takes,
                  value.empty() ? flag.help : fmt::format("{} [{}]", flag.help, value), 34);
    }
    names.clear();
  }
  return text;
}

std::string Flags::list_names() const {
  std::vector<std::pair<std::string, std::vector<std::string>>> sections;
  for (const Flag& flag : flags_) {
    if (flag.is_foreign || flag.names[0] == "data") continue;
    auto section = std::ranges::find(sections, flag.section, [](const auto& entry) { return entry.first; });
    if (section == sections.end()) section = sections.insert(section, {flag.section, {}});
    section->second.push_back(dashed(flag.names[0]));
  }
  std::string text = "\n";
  for (const auto& [title, names] : sections) text += row(title + ":", join(names, " "), 19);
  return text;
}

std::string Flags::help(const std::string& topic) const {
  const auto is_own = [](const Flag& flag) { return !flag.is_foreign; };
  const auto own = static_cast<size_t>(std::ranges::count_if(flags_, is_own));
  const std::string word = searchable(topic);
  const auto is_about_word = [&](const Flag& flag) {
    if (word == "fairseq") return flag.is_foreign;
    const std::string about = join(flag.names, " ") + (flag.is_foreign ? "" : " " + flag.section);
    return searchable(about).find(word) != std::string::npos;
  };
  std::string text;
  if (!word.empty() && word != "all") {
    text = explain([&](const Flag& flag) { return is_own(flag) && is_about_word(flag); });
    if (text.empty()) text = explain(is_about_word);
    if (!text.empty()) return text;
    text = fmt::format("\nNo flag has '{}' in its name.\n", topic);
  }
  if (word == "all" || own <= kMostFlagsInFull) {
    text += explain(is_own) + "\nDefaults are in brackets.\n";
  } else {
    text +=
        list_names() +
        "\n`--help WORD` explains the flags of a group or with that word in their name, and `--help all` every one.\n";
  }
  if (own < flags_.size()) text += "`--help fairseq` says what becomes of fairseq's other flags.\n";
  return text + (has("input") ? "" : "`--input DECK` reads `name = value` lines, which the command line overrides.\n");
}

}  // namespace weft
