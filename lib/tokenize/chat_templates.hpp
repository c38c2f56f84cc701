#pragma once

#include "core/file.hpp"
#include "tokenize/tokenizer.hpp"

// A model's chat templates, as they travel with its tokenizer. Each function throws InputError, which names the file.
namespace weft {

inline constexpr const char* kChatTemplateRole = "chat_template.jinja";

// Only a token file of conversations has this role. It holds the id that ends a reply, in decimal.
inline constexpr const char* kReplyEndRole = "reply_end_id";

// By name. A lone template is "default".
using ChatTemplates = std::map<std::string, std::string>;

// Those that transformers would take from these files.
ChatTemplates chat_templates_of(const TokenizerSpec& spec, const Path& folder = {});

// Replaces them. Several are kept as a list in tokenizer_config.json, since roles have no folders.
void set_chat_templates(TokenizerSpec& spec, const ChatTemplates& templates);

// Adds the folder's additional_chat_templates to its other files, which have been read.
void read_additional_chat_templates(const Path& folder, TokenizerSpec& spec);

// Of --chat-template: a Jinja file, a tokenizer_config.json, or a model's folder.
ChatTemplates read_chat_templates(const Path& path);

// A model that is trained on conversations takes their template, the special tokens that it writes, and the token that
// ends a reply. Other data changes nothing.
void adopt_chat_format(TokenizerSpec& model, const Vocabulary& vocabulary, const TokenizerSpec& data);

}  // namespace weft
