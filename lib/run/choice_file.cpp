#include "run/choice_file.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/activity.hpp"
#include "core/json_values.hpp"
#include "core/lines.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr std::array kKeys{"context", "choices", "answer", "target_delimiter"};
constexpr const char* kForm =
    R"(Each line is one object, like {"context": "2 + 2 =", "choices": ["4", "5"], "answer": 0}.)";

Json object_of(std::string_view line) {
  if (trim(line).starts_with('['))
    throw InputError("not a JSON object, but an array. Write one item on each line, as `jq -c '.[]'` does.");
  Json object;
  try {
    object = parse_json(line, "the line");
  } catch (const Json::parse_error& error) {
    throw InputError("not JSON, at byte {}. {}", error.byte, kForm);
  } catch (const Json::out_of_range&) {
    throw InputError("a number is too large. Correct it.");
  }
  if (!object.is_object()) throw InputError("not a JSON object. {}", kForm);
  return object;
}

const Json& member(const Json& object, const char* key) {
  if (!object.contains(key)) throw InputError(R"(there is no key "{}". {})", key, kForm);
  return object[key];
}

std::string text_of(const Json& value, const std::string& name) {
  if (!value.is_string()) throw InputError("{} is a JSON {}. Make it a string.", name, value.type_name());
  return value.get<std::string>();
}

ChoiceItem item_of(const Json& object, int64_t line) {
  ChoiceItem item{.line = line, .context = text_of(member(object, "context"), R"("context")")};
  const Json& choices = member(object, "choices");
  if (!choices.is_array() || choices.empty()) throw InputError(R"("choices" is not a list of strings. {})", kForm);
  for (const Json& choice : choices) {
    const std::string name = fmt::format("choice {}", item.choices.size());
    item.choices.push_back(text_of(choice, name));
    if (item.choices.back().empty()) throw InputError("{} is empty, and so has no score. Remove it.", name);
  }
  if (std::ssize(item.choices) * std::ssize(item.context) > limits::kChoicesTimesBytes) {
    throw InputError("{} choices times a context of {} bytes pass the limit of {}. Shorten the context.",
                     format_count(std::ssize(item.choices)), format_count(std::ssize(item.context)),
                     format_bytes(limits::kChoicesTimesBytes));
  }
  // Tables write whole numbers as 1.0.
  const Json& answer = member(object, "answer");
  const double index = answer.is_number() ? answer.get<double>() : -1;
  if (index < 0 || index >= static_cast<double>(choices.size()) || index != std::floor(index)) {
    throw InputError(R"("answer" is {}. Make it the index of the right choice, a whole number from 0 to {}.)",
                     answer.is_number() ? answer.dump() : fmt::format("a JSON {}", answer.type_name()),
                     choices.size() - 1);
  }
  item.answer = static_cast<int64_t>(index);
  if (const auto found = object.find("target_delimiter"); found != object.end() && !found->is_null())
    item.target_delimiter = text_of(*found, R"("target_delimiter")");
  return item;
}

}  // namespace

std::string ChoiceItem::delimiter_before(const std::string& choice) const {
  const bool has_space = unicode::strip_right(context) != context || unicode::strip_left(choice) != choice;
  return target_delimiter.value_or(has_space ? "" : " ");
}

std::vector<ChoiceItem> read_choice_items(const Path& path) {
  std::vector<ChoiceItem> items;
  std::set<std::string> unread;
  lines::for_each(read_file(path), {}, path.string(), [&](std::string_view line, int64_t number) {
    activity::tick();
    if (trim(line).empty()) return;
    try {
      const Json object = object_of(line);
      items.push_back(item_of(object, number));
      for (const auto& entry : object.items()) {
        if (std::ranges::count(kKeys, entry.key()) == 0) unread.insert(Json(entry.key()).dump());
      }
    } catch (const InputError& error) {
      throw InputError("{}, line {}: {}", path.string(), number, error.what());
    }
  });
  if (items.empty()) throw InputError("{} has no items. {}", path.string(), kForm);
  if (!unread.empty())
    log::warn("{}: these keys have no effect: {:.200}", path.string(), join({unread.begin(), unread.end()}, ", "));
  return items;
}

}  // namespace weft
