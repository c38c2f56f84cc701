#include "health/script_state.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "core/json_values.hpp"

namespace weft {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptState, script, launch, seconds, first_ranks, threads, allocated_hosts,
                                   left_out, suspects, unfit, incidents_by_host, record)

namespace {

// The library would round and wrap them, and a script counts on from them.
bool has_sound_counts(const nlohmann::json& state) {
  const auto up_to = [](uint64_t most) {
    return [most](const nlohmann::json& count) { return count.is_number_unsigned() && count.get<uint64_t>() <= most; };
  };
  const auto is_count = up_to(1'000'000'000);
  const nlohmann::json& by_host = state.at("incidents_by_host");
  return is_count(state.at("launch")) && is_count(state.at("first_ranks")) && is_count(state.at("allocated_hosts")) &&
         up_to(limits::kThreads)(state.at("threads")) && std::all_of(by_host.begin(), by_host.end(), is_count);
}

}  // namespace

ScriptState ScriptState::parse(const std::string& text) {
  try {
    if (text.starts_with('{')) {
      const nlohmann::json state = parse_json(text, kScriptVariable);
      if (has_sound_counts(state)) return state.get<ScriptState>();
    } else if (text.find_first_of(" \t\n") == std::string::npos) {
      return {.script = text};
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError("{} is the job scripts' own variable. Unset it. {}", kScriptVariable, error.what());
  }
  throw InputError("{} is the job scripts' own variable. Unset it.", kScriptVariable);
}

std::string ScriptState::text() const {
  return nlohmann::json(*this).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string ScriptState::launch_id() const {
  return fmt::format("{}.{}", script, launch);
}

const ScriptState& script_state() {
  static const ScriptState state = [] {
    const char* value = std::getenv(kScriptVariable);
    if (value == nullptr) return ScriptState{};
    const std::string text = value;
    unsetenv(kScriptVariable);
    return ScriptState::parse(text);
  }();
  return state;
}

int restart_limit() {
  const char* text = std::getenv("WEFT_RESTARTS");
  if (text == nullptr || *text == '\0') return 3;
  const char* end = text + std::strlen(text);
  int limit = 0;
  const auto [stop, error] = std::from_chars(text, end, limit);
  if (error == std::errc() && stop == end && limit >= 0) return limit;
  throw InputError(
      "WEFT_RESTARTS is '{}', but must be a whole number: how often to start again with no progress between. 0 is "
      "never, and the default is 3.",
      text);
}

}  // namespace weft
