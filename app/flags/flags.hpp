#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "app/flags/arguments.hpp"
#include "core/names.hpp"
#include "core/numbers.hpp"

namespace weft {

// The values that a number may take, both ends included.
struct Bounds {
  double least = 0;
  double most = 1e15;
};
inline constexpr Bounds kPositive{1};
inline constexpr Bounds kAnyNumber{-1e15};
inline constexpr Bounds kFraction{0, 1 - 1e-6};

// The conversions throw InputError, with a message that fits after the flag and its value.
int64_t parse_integer(const std::string& text, Bounds bounds);
double parse_real(const std::string& text, Bounds bounds);
std::vector<double> parse_reals(const std::string& text, Bounds bounds);  // "0.9,0.98" or "(0.9, 0.98)"
std::string show_reals(const std::vector<double>& values);
bool parse_switch(std::string text);
Path parse_path(const std::string& text);

// A command's flags, each bound to a typed variable whose present value is its default. A flag's names are given
// between commas, the main one first.
class Flags {
 public:
  enum class Scope {
    job,   // must be the same on all ranks
    host,  // may differ between hosts, but is given on all or none
  };
  using Values = std::map<std::string, std::string>;

  // Begins a group in the help text.
  void section(std::string title, Scope scope);

  void add(const std::string& names, bool& target, const std::string& help);
  void add(const std::string& names, std::string& target, const std::string& help);
  void add(const std::string& names, Path& target, const std::string& help);
  void add(const std::string& names, std::optional<std::string>& target, const std::string& help);

  // The target is a number, or an optional one.
  template <class Target>
  void add(const std::string& names, Target& target, const std::string& help, Bounds bounds = {}) {
    using Number = typename decltype(std::optional(target))::value_type;
    const auto set = [&target, bounds](const std::string& text) {
      if constexpr (std::is_integral_v<Number>) {
        target = checked_cast<Number>(parse_integer(text, bounds));
      } else {
        target = parse_real(text, bounds);
      }
    };
    add_custom(
        names, set, [&target] { return std::optional(target) ? fmt::format("{}", *std::optional(target)) : ""; }, help);
  }

  void add_paths(const std::string& names, std::string& target, const std::string& help);  // between commas
  void add_one_of(const std::string& names, std::string& target, const std::vector<std::string>& choices,
                  const std::string& help);

  // The target is a T or an optional one.
  template <class T, class Target>
  void add_choice(const std::string& names, Target& target, const Names<T>& choices, const std::string& help) {
    const auto set = [&target, choices](const std::string& text) {
      const std::optional<T> found = choices.find(text);
      if (!found) refuse_choice(text, choices.list());
      const T& value = *found;
      target = value;
    };
    const auto show = [&target, choices] {
      const std::optional<T> value = target;
      return value ? choices.of(*value) : std::string();
    };
    add_custom(names, set, show, help + " One of " + choices.list() + ".");
  }

  void add_custom(const std::string& names, std::function<void(const std::string&)> set,
                  std::function<std::string()> show, const std::string& help);
  void add_switch(const std::string& names, const std::function<void(bool)>& set, const std::function<bool()>& is_on,
                  const std::string& help);

  // A flag whose value may be left out, as in --remove-bpe, and is then `implied`.
  void add_optional(const std::string& names, std::optional<std::string>& target, const std::string& implied,
                    const std::string& help);

  // Takes all the words that stand alone. Without this there may be one, which is --data.
  void add_words(std::vector<std::string>& target) { words_ = &target; }

  // A flag of another program, which sets nothing here. It is left out of values() and of the usual help. Those of
  // its names that are taken keep their meaning.
  void add_foreign(const std::string& names, Arity arity, std::function<void(const std::string&)> set,
                   const std::string& help);

  // Replaces what the help says of this flag's default, for a command in which it has another.
  void tell_default(const std::string& name, const std::string& instead);

  // Ends the message when this flag refuses a value that has one of these words, between commas, in it.
  void advise(const std::string& name, const std::string& words, const std::string& advice);

  // Reads the deck that --input names, then the words, which override it. If --input is declared, there is no deck.
  void parse(const std::vector<std::string>& words);

  bool has(const std::string& name) const { return find(name).has_value(); }
  bool given(const std::string& name) const;
  std::string value(const std::string& name) const;
  void set(const std::string& name, const std::string& value) { apply({name, value}); }
  void require(const std::string& name, const std::string& what) const;

  // Unless `used`, notes that those of the flags which were given have no effect `when`.
  void note_unless(bool used, const std::vector<std::string>& names, const std::string& when);
  void note(std::string text) { notes_.push_back(std::move(text)); }
  const std::vector<std::string>& notes() const { return notes_; }

  // Each flag's value as text, up to and including this scope.
  Values values(Scope widest) const;

  // The main names of the flags in these sections.
  std::vector<std::string> names_in(const std::vector<std::string>& sections) const;

  // The values for all scopes, as all ranks must have it.
  Values shared_values() const;

  // With no topic, an overview. "all" explains every flag, "fairseq" the foreign ones, and any other word those that
  // have it in their name or their section's.
  std::string help(const std::string& topic) const;

 private:
  struct Flag {
    std::vector<std::string> names;
    std::string section;
    Scope scope;
    std::string help;
    std::function<void(const std::string&)> set;
    std::function<std::string()> show;
    Arity arity = Arity::one;
    bool is_foreign = false;
    bool given = false;
    std::vector<std::pair<std::string, std::string>> advice;  // by a word in the refused value
  };

  [[noreturn]] static void refuse_choice(const std::string& text, const std::string& choices);
  static std::string dashed(const std::string& name) { return (name.size() == 1 ? "-" : "--") + name; }

  std::optional<size_t> find(const std::string& name) const;
  std::string suggestion_for(const std::string& name) const;
  void apply(const Setting& setting);
  void apply_deck(const Path& path);
  std::string explain(const std::function<bool(const Flag&)>& is_wanted) const;
  std::string list_names() const;

  std::vector<Flag> flags_;
  std::vector<std::string> notes_;
  std::vector<std::string>* words_ = nullptr;
  std::string section_;
  Scope scope_ = Scope::job;
};

}  // namespace weft
