#include "app/flags.hpp"

#include <charconv>
#include <cmath>
#include <numeric>

#include "core/text.hpp"

namespace weft {
namespace {

size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != to[j - 1] ? 1 : 0)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

bool parse_switch(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (text == "true" || text == "yes" || text == "on" || text == "1") return true;
  if (text == "false" || text == "no" || text == "off" || text == "0") return false;
  throw InputError("is neither true nor false.");
}

std::string dashed(const std::string& name) {
  return (name.size() == 1 ? "-" : "--") + name;
}

// Breaks the text between words, indenting all lines but the first.
std::string wrapped(const std::string& text, size_t indent, size_t width) {
  std::string lines;
  size_t column = indent;
  for (const std::string& word : split(text, ' ')) {
    if (column > indent && column + word.size() >= width) {
      lines += "\n" + std::string(indent, ' ');
      column = indent;
    }
    lines += (column > indent ? " " : "") + word;
    column += word.size() + 1;
  }
  return lines;
}

}  // namespace

double parse_real(const std::string& text, Bounds bounds) {
  std::string digits(trim(text));
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  double value = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (status != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) {
    throw InputError("is not a number. Write it like 4000, 0.25 or 3e-4.");
  }
  if (value < bounds.least) throw InputError("is too small. The least is {:g}.", bounds.least);
  if (value > bounds.most) throw InputError("is too large. The most is {:.7g}.", bounds.most);
  return value;
}

// Bounds stay below 2^53, so a double holds every value.
int64_t parse_integer(const std::string& text, Bounds bounds) {
  const double value = parse_real(text, bounds);
  if (value != std::floor(value)) throw InputError("is not a whole number.");
  return static_cast<int64_t>(value);
}

std::vector<double> parse_reals(const std::string& text, Bounds bounds) {
  std::string bare = text;
  std::erase_if(bare, [](char letter) { return std::string_view("()[]'\"").find(letter) != std::string_view::npos; });
  std::vector<double> values;
  for (const std::string& piece : split(bare, ',')) values.push_back(parse_real(piece, bounds));
  return values;
}

void Flags::section(std::string title, Scope scope) {
  section_ = std::move(title);
  scope_ = scope;
}

void Flags::add_custom(const std::string& names, std::function<void(const std::string&)> set,
                       std::function<std::string()> show, const std::string& help) {
  flags_.push_back({split(names, ','), section_, scope_, help, std::move(set), std::move(show)});
}

void Flags::add_switch(const std::string& names, const std::function<void(bool)>& set,
                       const std::function<bool()>& is_on, const std::string& help) {
  add_custom(
      names, [set](const std::string& text) { set(parse_switch(text)); },
      [is_on] { return std::string(is_on() ? "true" : "false"); }, help);
  flags_.back().is_switch = true;
}

void Flags::add(const std::string& names, bool& target, const std::string& help) {
  add_switch(names, [&target](bool on) { target = on; }, [&target] { return target; }, help);
}

void Flags::add(const std::string& names, std::string& target, const std::string& help) {
  add_custom(names, [&target](const std::string& text) { target = text; }, [&target] { return target; }, help);
}

void Flags::add(const std::string& names, Path& target, const std::string& help) {
  add_custom(names, [&target](const std::string& text) { target = text; }, [&target] { return target.string(); }, help);
}

void Flags::add(const std::string& names, std::optional<std::string>& target, const std::string& help) {
  add_custom(
      names, [&target](const std::string& text) { target = text; }, [&target] { return target.value_or(""); }, help);
}

void Flags::add(const std::string& names, int& target, const std::string& help, Bounds bounds) {
  add_custom(
      names, [&target, bounds](const std::string& text) { target = checked_cast<int>(parse_integer(text, bounds)); },
      [&target] { return std::to_string(target); }, help);
}

void Flags::add(const std::string& names, int64_t& target, const std::string& help, Bounds bounds) {
  add_custom(
      names, [&target, bounds](const std::string& text) { target = parse_integer(text, bounds); },
      [&target] { return std::to_string(target); }, help);
}

void Flags::add(const std::string& names, uint64_t& target, const std::string& help) {
  add_custom(
      names, [&target](const std::string& text) { target = parse_integer(text, {}); },
      [&target] { return std::to_string(target); }, help);
}

void Flags::add(const std::string& names, double& target, const std::string& help, Bounds bounds) {
  add_custom(
      names, [&target, bounds](const std::string& text) { target = parse_real(text, bounds); },
      [&target] { return fmt::format("{}", target); }, help);
}

void Flags::add(const std::string& names, std::optional<int64_t>& target, const std::string& help, Bounds bounds) {
  add_custom(
      names, [&target, bounds](const std::string& text) { target = parse_integer(text, bounds); },
      [&target] { return target ? std::to_string(*target) : ""; }, help);
}

void Flags::add(const std::string& names, std::optional<double>& target, const std::string& help, Bounds bounds) {
  add_custom(
      names, [&target, bounds](const std::string& text) { target = parse_real(text, bounds); },
      [&target] { return target ? fmt::format("{}", *target) : ""; }, help);
}

void Flags::add_one_of(const std::string& names, std::string& target, const std::vector<std::string>& choices,
                       const std::string& help) {
  Names<std::string> spelt;
  for (const std::string& choice : choices) spelt.spellings.emplace_back(choice, choice);
  add_choice(names, target, spelt, help);
}

std::optional<size_t> Flags::find(const std::string& name) const {
  for (size_t index = 0; index < flags_.size(); ++index) {
    if (std::ranges::count(flags_[index].names, name) > 0) return index;
  }
  return std::nullopt;
}

std::string Flags::suggestion_for(const std::string& name) const {
  std::string advice = "See --help.";
  size_t nearest = 2 + name.size() / 8;
  for (const Flag& flag : flags_) {
    const std::string& known = flag.names[0];
    const size_t distance = name.size() > 3 && known.starts_with(name) ? 1 : edit_distance(name.substr(0, 100), known);
    if (distance > nearest) continue;
    advice = fmt::format("Did you mean {}?", dashed(known));
    if (distance == 0) break;
    nearest = distance - 1;
  }
  return advice;
}

void Flags::apply(const Setting& setting) {
  const std::optional<size_t> index = find(setting.name);
  const std::string name = dashed(setting.name);
  if (!index)
    throw InputError("{}{} is not a flag of this command. {}", setting.place, name, suggestion_for(setting.name));
  Flag& flag = flags_[*index];
  if (setting.value ? setting.value->empty() : !flag.is_switch)
    throw InputError("{}{} needs a value.", setting.place, name);
  try {
    flag.set(setting.value.value_or("true"));
  } catch (const InputError& error) {
    throw InputError("{}{}{} {}", setting.place, name, setting.value ? " " + *setting.value : "", error.what());
  }
  flag.given = true;
}

void Flags::parse(const std::vector<std::string>& words) {
  std::map<std::string, bool> takes_value{{"input", true}};
  for (const Flag& flag : flags_) {
    for (const std::string& name : flag.names) takes_value[name] = !flag.is_switch;
  }
  const std::vector<Setting> settings = split_command_line(words, takes_value);
  for (const Setting& setting : settings) {
    if (setting.name != "input") continue;
    if (!setting.value) throw InputError("--input needs a value.");
    for (const Setting& line : read_deck(*setting.value)) apply(line);
  }
  // Flags first, since an unknown flag's value looks like a word that stands alone.
  for (const Setting& setting : settings) {
    if (!setting.name.empty() && setting.name != "input") apply(setting);
  }
  bool wants_data = find("data").has_value();
  for (const Setting& setting : settings) {
    if (!setting.name.empty()) continue;
    if (!std::exchange(wants_data, false)) {
      throw InputError("'{}' is neither a flag nor a flag's value. Put quotes round a value that has spaces.",
                       setting.value.value_or(""));
    }
    apply({"data", setting.value});
  }
}

bool Flags::given(const std::string& name) const {
  return flags_.at(find(name).value()).given;
}

void Flags::require(const std::string& name, const std::string& what) const {
  if (!given(name)) throw InputError("{} is needed: {}.", name == "data" ? "DATA" : dashed(name), what);
}

void Flags::note_unless(bool used, const std::vector<std::string>& names, const std::string& when) {
  for (const std::string& name : names) {
    if (!used && given(name)) notes_.push_back(fmt::format("{} has no effect {}", dashed(name), when));
  }
}

Flags::Values Flags::values(Scope widest) const {
  Values values;
  for (const Flag& flag : flags_) {
    if (flag.scope <= widest) values[flag.names[0]] = flag.show();
  }
  return values;
}

Flags::Values Flags::shared_values() const {
  Values shared = values(Scope::job);
  for (const Flag& flag : flags_) shared.emplace(flag.names[0], flag.given ? "given" : "");
  return shared;
}

std::string Flags::help() const {
  constexpr size_t indent = 34;
  std::string text;
  std::string section;
  for (const Flag& flag : flags_) {
    if (std::exchange(section, flag.section) != flag.section) text += "\n" + section + ":\n";
    std::vector<std::string> names(flag.names.size());
    std::ranges::transform(flag.names, names.begin(), dashed);
    std::string left = "  " + join(names, ", ") + (flag.is_switch ? "" : " X");
    left += left.size() + 2 > indent ? "\n" + std::string(indent, ' ') : std::string(indent - left.size(), ' ');
    const std::string value = flag.is_switch ? "" : flag.show();
    text += left + wrapped(value.empty() ? flag.help : fmt::format("{} [{}]", flag.help, value), indent, 110) + "\n";
  }
  return text;
}

}  // namespace weft
