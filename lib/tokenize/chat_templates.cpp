#include "tokenize/chat_templates.hpp"

#include <algorithm>

#include "core/folder.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "tokenize/hf_settings.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

constexpr const char* kKey = "chat_template";

// An editor's byte-order mark would begin every conversation.
std::string read_template(const Path& path) {
  std::string text = read_text_file(path);
  lines::check_no_nul(text, {path.string()});
  if (text.starts_with(unicode::kByteOrderMark)) text.erase(0, unicode::kByteOrderMark.size());
  return text;
}

}  // namespace

ChatTemplates chat_templates_of(const TokenizerSpec& spec, const Path& folder) {
  if (spec.files.contains(kChatTemplateRole)) return {{"default", spec.files.at(kChatTemplateRole)}};
  if (!spec.files.contains(kTokenizerConfigRole)) return {};
  const std::string file = (folder / kTokenizerConfigRole).string();
  nlohmann::json listed = parse_object(spec.files.at(kTokenizerConfigRole), file)[kKey];
  if (listed.is_string()) return {{"default", listed.get<std::string>()}};
  ChatTemplates templates;
  for (auto& [key, entry] : listed.items()) {
    if (listed.is_object() && entry.is_string()) {
      templates[key] = entry.get<std::string>();
    } else if (entry.is_object() && entry["name"].is_string() && entry["template"].is_string()) {
      templates[entry["name"].get<std::string>()] = entry["template"].get<std::string>();
    } else {
      throw InputError("{}: {} must be a string, or a list of objects with a name and a template.", file, kKey);
    }
  }
  return templates;
}

void set_chat_templates(TokenizerSpec& spec, const ChatTemplates& templates) {
  const bool is_lone = templates.size() == 1 && templates.contains("default");
  spec.files.erase(kChatTemplateRole);
  if (is_lone) spec.files[kChatTemplateRole] = templates.at("default");
  const bool has_config = spec.files.contains(kTokenizerConfigRole);
  nlohmann::json config =
      has_config ? parse_object(spec.files.at(kTokenizerConfigRole), kTokenizerConfigRole) : nlohmann::json::object();
  if (config.erase(kKey) == 0 && is_lone) return;
  if (!is_lone) {
    for (const auto& [name, text] : templates) config[kKey].push_back({{"name", name}, {"template", text}});
  }
  spec.files[kTokenizerConfigRole] = config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

void read_additional_chat_templates(const Path& folder, TokenizerSpec& spec) {
  const Path additional = folder / "additional_chat_templates";
  ChatTemplates templates;
  for (const std::string& name : list_folder(additional)) {
    if (name.ends_with(".jinja") && !name.starts_with('.'))
      templates[Path(name).stem()] = read_template(additional / name);
  }
  if (templates.empty()) return;
  if (spec.files.contains(kChatTemplateRole)) templates.emplace("default", spec.files.at(kChatTemplateRole));
  set_chat_templates(spec, templates);
}

ChatTemplates read_chat_templates(const Path& path) {
  TokenizerSpec spec;
  Path folder = path.parent_path();
  if (kind_of(path) == PathKind::folder) {
    folder = path;
    read_hf_settings_files(folder, spec);
    if (is_present(path / kChatTemplateRole)) spec.files[kChatTemplateRole] = read_template(path / kChatTemplateRole);
    read_additional_chat_templates(folder, spec);
  } else {
    spec.files[path.extension() == ".json" ? kTokenizerConfigRole : kChatTemplateRole] = read_template(path);
  }
  ChatTemplates templates = chat_templates_of(spec, folder);
  if (!templates.empty() && !trim(templates.begin()->second).empty()) return templates;
  throw InputError("--chat-template {} holds no template. Name a Jinja file, or the folder of a model that chats.",
                   path.string());
}

void adopt_chat_format(TokenizerSpec& model, const Vocabulary& vocabulary, const TokenizerSpec& data) {
  if (!data.files.contains(kReplyEndRole)) return;
  model.files.erase(kReplyEndRole);
  for (const char* role : {kChatTemplateRole, kTokenizerConfigRole, kSpecialTokensRole, kAddedTokensRole}) {
    model.files.erase(role);
    if (data.files.contains(role)) model.files[role] = data.files.at(role);
  }
  std::vector<int32_t> ids = end_ids(model, vocabulary);
  const TokenizerSpec reply_end{.files = {{kEndIdsRole, data.files.at(kReplyEndRole)}}};
  for (const int32_t id : end_ids(reply_end, vocabulary)) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  record_ids(model, kEndIdsRole, ids);
}

}  // namespace weft
