#include "tokenize/hf_settings.hpp"

#include <algorithm>
#include <charconv>

#include "core/folder.hpp"
#include "tokenize/json_files.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

struct SettingsFile {
  SettingsFile(const TokenizerSpec& spec, const Path& folder, const char* role) : name((folder / role).string()) {
    if (spec.files.contains(role)) json = parse_object(spec.files.at(role), name);
  }

  std::string name;
  Json json = Json::object();
};

std::optional<bool> flag_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_boolean() ? std::optional(object[key].get<bool>()) : std::nullopt;
}

// A token is its text, or an object with that as its content.
std::string text_of(const Json& token) {
  const Json& text = token.contains("content") ? token["content"] : token;
  return text.is_string() ? text.get<std::string>() : "";
}

void add_token(HfSettings& settings, const Json& json, std::optional<int64_t> id, const std::string& origin) {
  const std::string text = text_of(json);
  if (text.empty()) return;
  if (const auto known = std::ranges::find(settings.tokens, text, &HfSettings::Token::text);
      !id && known != settings.tokens.end()) {
    if (known->origin.ends_with(kAddedTokensRole))
      known->normalized = false;  // that file does not say which are special
    return;
  }
  const auto is_set = [&](const char* key) { return flag_in(json, key) == true; };
  const TokenFlags flags{is_set("lstrip"), is_set("rstrip"), is_set("single_word")};
  const bool has_flags = flags != TokenFlags{} || (id && json.contains("lstrip"));
  const bool special = flag_in(json, "special").value_or(!id);
  settings.tokens.push_back({text, id, origin, special, has_flags ? std::optional(flags) : std::nullopt,
                             flag_in(json, "normalized").value_or(!special)});
}

void add_numbered_tokens(HfSettings& settings, const SettingsFile& config, const SettingsFile& added) {
  if (config.json.contains("added_tokens_decoder")) {
    for (const auto& [digits, token] : config.json["added_tokens_decoder"].items()) {
      int64_t id = -1;
      std::from_chars(digits.data(), digits.data() + digits.size(), id);
      add_token(settings, token, id, config.name + ": added_tokens_decoder");
    }
  } else {
    for (const auto& [text, id] : added.json.items()) {
      add_token(settings, text, id.is_number_integer() ? id.get<int64_t>() : -1, added.name);
    }
  }
  std::ranges::sort(settings.tokens, {}, &HfSettings::Token::id);
}

// Skips the keys that `overriding` has.
void add_named_tokens(HfSettings& settings, const SettingsFile& file, const Json& overriding) {
  for (const auto& [key, value] : file.json.items()) {
    if (overriding.contains(key)) continue;
    const std::string origin = fmt::format("{}: {}", file.name, key);
    if (key == "bos_token") settings.bos_token = text_of(value);
    if (key == "eos_token") settings.eos_token = text_of(value);
    if (key.ends_with("_token")) add_token(settings, value, {}, origin);
    if (key != "additional_special_tokens" && key != "extra_special_tokens") continue;
    for (const Json& token : value) add_token(settings, token, {}, origin);
  }
}

}  // namespace

void HfSettings::check(bool adds_prefix_space) const {
  constexpr const char* kCure = "Make the ids with transformers, and write them to a token file.";
  if (!refusal.empty()) throw InputError("{} {}", refusal, kCure);
  if (add_prefix_space.value_or(adds_prefix_space) == adds_prefix_space) return;
  throw InputError("{}: add_prefix_space is {}, but with this tokenizer Weft has only {}. {}", file, !adds_prefix_space,
                   adds_prefix_space, kCure);
}

void read_hf_settings_files(const Path& folder, TokenizerSpec& spec) {
  for (const char* role : kHfSettingsRoles) {
    if (is_present(folder / role)) spec.files[role] = read_text_file(folder / role);
  }
}

HfSettings hf_settings_of(const TokenizerSpec& spec, const Path& folder) {
  const SettingsFile config(spec, folder, kTokenizerConfigRole);
  HfSettings settings{.file = config.name,
                      .add_bos_token = flag_in(config.json, "add_bos_token"),
                      .add_prefix_space = flag_in(config.json, "add_prefix_space"),
                      .legacy = flag_in(config.json, "legacy") == true};
  for (const char* key : {"split_special_tokens", "fast_tokenizer_files", "auto_map", "fix_mistral_regex"}) {
    if (!config.json.contains(key) || config.json[key].empty() || flag_in(config.json, key) == false) continue;
    settings.refusal = fmt::format("{}: {} is set, which Weft cannot honour.", config.name, key);
  }

  // The two older files count only without added_tokens_decoder, and then override the config.
  const TokenizerSpec none;
  const TokenizerSpec& older = config.json.contains("added_tokens_decoder") ? none : spec;
  const SettingsFile special(older, folder, kSpecialTokensRole);
  add_numbered_tokens(settings, config, SettingsFile(older, folder, kAddedTokensRole));
  add_named_tokens(settings, config, special.json);
  add_named_tokens(settings, special, Json::object());
  return settings;
}

}  // namespace weft
