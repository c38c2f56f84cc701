#include "app/flags/flags.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "app/flags/other_trainers.hpp"
#include "app/flags/spelling.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Such as 0,001 or 2,5e-4, which would otherwise pass for a list of two.
bool has_decimal_comma(const std::string& text) {
  const size_t comma = text.find_first_not_of("0123456789");
  if (comma == 0 || comma == std::string::npos || text[comma] != ',') return false;
  return comma + 1 < text.size() && text.find_first_not_of("0123456789eE+-", comma + 1) == std::string::npos;
}

}  // namespace

bool parse_switch(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (text == "true" || text == "yes" || text == "on" || text == "1") return true;
  if (text == "false" || text == "no" || text == "off" || text == "0") return false;
  throw InputError("is neither true nor false.");
}

Path parse_path(const std::string& text) {
  if (!text.starts_with('~') && !text.starts_with('$')) return text;
  throw InputError("begins with {0}, which only a shell expands. Write the path in full, or begin it with ./{0}.",
                   text[0]);
}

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
  if (value > bounds.most) throw InputError("is too large. The most is {}.", bounds.most);
  return value;
}

// Bounds stay below 2^53, so a double holds every value.
int64_t parse_integer(const std::string& text, Bounds bounds) {
  if (text.find(',') != std::string::npos)
    throw InputError("has a comma, but Weft takes no list here. Give one whole number.");
  const double value = parse_real(text, bounds);
  if (value != std::floor(value)) throw InputError("is not a whole number.");
  return static_cast<int64_t>(value);
}

std::vector<double> parse_reals(const std::string& text, Bounds bounds) {
  if (has_decimal_comma(text)) throw InputError("has a decimal comma. Write a point, or put a list in brackets.");
  std::string bare = text;
  std::erase_if(bare, [](char letter) { return std::string_view("()[]'\"").find(letter) != std::string_view::npos; });
  std::vector<double> values;
  for (const std::string& piece : split(bare, ',')) values.push_back(parse_real(piece, bounds));
  return values;
}

std::string show_reals(const std::vector<double>& values) {
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(), [](double value) { return fmt::format("{}", value); });
  return join(texts, ",");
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
  flags_.back().arity = Arity::none;
}

void Flags::add_optional(const std::string& names, std::optional<std::string>& target, const std::string& implied,
                         const std::string& help) {
  add_custom(
      names, [&target, implied](const std::string& text) { target = text.empty() ? implied : text; },
      [&target] { return target.value_or(""); }, help);
  flags_.back().arity = Arity::optional;
}

void Flags::add_foreign(const std::string& names, Arity arity, std::function<void(const std::string&)> set,
                        const std::string& help) {
  std::vector<std::string> free = split(names, ',');
  std::erase_if(free, [this](const std::string& name) { return has(name); });
  if (free.empty()) return;
  add_custom(join(free, ","), std::move(set), [] { return std::string(); }, help);
  flags_.back().arity = arity;
  flags_.back().is_foreign = true;
}

void Flags::advise(const std::string& name, const std::string& words, const std::string& advice) {
  const std::optional<size_t> index = find(name);
  if (!index) return;
  for (const std::string& word : split(words, ',')) flags_[*index].advice.emplace_back(word, advice);
}

void Flags::refuse_choice(const std::string& text, const std::string& choices) {
  std::vector<std::string> known;
  for (const std::string& choice : split(choices, ',')) known.emplace_back(trim(choice));
  const std::optional<std::string> meant = nearest_word(text, known);
  throw InputError("is not supported. Choose from {}.{}", choices,
                   meant ? fmt::format(" Did you mean {}?", *meant) : "");
}

void Flags::add(const std::string& names, bool& target, const std::string& help) {
  add_switch(names, [&target](bool on) { target = on; }, [&target] { return target; }, help);
}

void Flags::add(const std::string& names, std::string& target, const std::string& help) {
  add_custom(names, [&target](const std::string& text) { target = text; }, [&target] { return target; }, help);
}

void Flags::add(const std::string& names, Path& target, const std::string& help) {
  add_custom(
      names, [&target](const std::string& text) { target = parse_path(text); }, [&target] { return target.string(); },
      help);
}

void Flags::add_paths(const std::string& names, std::string& target, const std::string& help) {
  const auto set = [&target](const std::string& text) {
    for (const std::string& path : split(text, ',')) parse_path(path);
    target = text;
  };
  add_custom(names, set, [&target] { return target; }, help);
}

void Flags::add(const std::string& names, std::optional<std::string>& target, const std::string& help) {
  add_custom(
      names, [&target](const std::string& text) { target = text; }, [&target] { return target.value_or(""); }, help);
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
  if (name == "input") return "A deck cannot read another, but --input may be given more than once.";
  if (name == "config" && !has("input")) return "To read flags from a file, give --input DECK.";
  for (const std::string& own : names_in_weft(name)) {
    if (const std::optional<size_t> index = find(own); index && !flags_[*index].is_foreign)
      return fmt::format("The nearest is {}. {}", dashed(own), flags_[*index].help);
  }
  std::vector<std::string> known;
  for (const bool foreign : {false, true}) {
    for (const Flag& flag : flags_) {
      if (flag.is_foreign == foreign) known.insert(known.end(), flag.names.begin(), flag.names.end());
    }
    if (!foreign) known.emplace_back("input");
  }
  const std::optional<std::string> meant = nearest_word(name, known);
  return meant ? fmt::format("Did you mean {}?", dashed(*meant)) : "See --help.";
}

void Flags::apply(const Setting& setting) {
  const std::optional<size_t> index = find(setting.name);
  const std::string name = dashed(setting.name);
  if (!index)
    throw InputError("{}{} is not a flag of this command. {}", setting.place, name, suggestion_for(setting.name));
  Flag& flag = flags_[*index];
  const std::string value = setting.value.value_or(flag.arity == Arity::none ? "true" : "");
  if (value.empty() && flag.arity != Arity::optional) throw InputError("{}{} needs a value.", setting.place, name);
  try {
    flag.set(value);
  } catch (const InputError& error) {
    const auto advice = std::ranges::find_if(
        flag.advice, [&](const auto& entry) { return value.find(entry.first) != std::string::npos; });
    throw InputError("{}{}{} {}{}", setting.place, name, setting.value ? " " + value : "", error.what(),
                     advice != flag.advice.end() ? " " + advice->second : "");
  }
  flag.given = true;
}

void Flags::apply_deck(const Path& path) {
  std::map<size_t, std::optional<std::string>> earlier;
  for (const Setting& line : read_deck(path)) {
    apply(line);
    const auto [entry, is_first] = earlier.emplace(find(line.name).value(), line.value);
    if (!is_first && std::exchange(entry->second, line.value) != line.value)
      note(fmt::format("{}{} is set again, so its earlier line has no effect", line.place, line.name));
  }
}

void Flags::parse(const std::vector<std::string>& words) {
  std::map<std::string, Arity> known{{"input", Arity::one}};
  for (const Flag& flag : flags_) {
    for (const std::string& name : flag.names) known[name] = flag.arity;
  }
  const std::vector<Setting> settings = split_command_line(words, known);
  const auto is_deck = [this](const Setting& setting) { return setting.name == "input" && !has("input"); };
  for (const Setting& setting : settings) {
    if (!is_deck(setting)) continue;
    if (!setting.value) throw InputError("--input needs a value.");
    apply_deck(*setting.value);
  }
  // Flags first, since an unknown flag's value looks like a word that stands alone.
  for (const Setting& setting : settings) {
    if (!setting.name.empty() && !is_deck(setting)) apply(setting);
  }
  bool wants_data = has("data");
  for (const Setting& setting : settings) {
    if (!setting.name.empty()) continue;
    const std::string word = setting.value.value_or("");
    if (words_ != nullptr) {
      words_->push_back(word);
    } else if (word.ends_with(".deck")) {
      throw InputError("to read flags from {0}, write --input {0}.", word);
    } else if (std::exchange(wants_data, false)) {
      apply({"data", setting.value});
    } else {
      throw InputError("'{}' is neither a flag nor a flag's value. Put quotes round a value that has spaces or a *.",
                       word);
    }
  }
}

bool Flags::given(const std::string& name) const {
  return flags_.at(find(name).value()).given;
}

std::string Flags::value(const std::string& name) const {
  return flags_.at(find(name).value()).show();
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
    if (flag.scope <= widest && !flag.is_foreign) values[flag.names[0]] = flag.show();
  }
  return values;
}

std::vector<std::string> Flags::names_in(const std::vector<std::string>& sections) const {
  std::vector<std::string> names;
  for (const Flag& flag : flags_) {
    if (!flag.is_foreign && std::ranges::count(sections, flag.section) > 0) names.push_back(flag.names[0]);
  }
  return names;
}

Flags::Values Flags::shared_values() const {
  Values shared = values(Scope::job);
  for (const Flag& flag : flags_) {
    if (!flag.is_foreign) shared.emplace(flag.names[0], flag.given ? "given" : "");
  }
  return shared;
}

}  // namespace weft
