#include "chat/chat_encoder.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/hf_settings.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;
using Ids = std::vector<int32_t>;

// A child that gets no CPU time is stuck elsewhere, as on a file system.
constexpr double kPatienceFactor = 15;

bool begins_with(const Ids& ids, const Ids& start) {
  return ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin());
}

// Where `prompt` has the token that ends `answered`, or 0. It begins with the same text, but may have other ids for it
// where an earlier prompt met its reply.
size_t end_of_last_reply(const Ids& answered, const Ids& prompt) {
  int64_t left = answered.empty() ? 0 : std::ranges::count(answered, answered.back());
  for (size_t at = 0; left > 0 && at < prompt.size(); ++at) {
    if (prompt[at] == answered.back() && --left == 0) return at + 1;
  }
  return 0;
}

std::string joined(const std::vector<std::string>& pieces) {
  return fmt::to_string(fmt::join(pieces, ""));
}

std::string as_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json receive(PythonChild& child) {
  Json answer = Json::parse(child.receive(), nullptr, false);
  if (!answer.is_object()) throw Error("the renderer of the chat template gave an answer that is no JSON object.");
  if (answer.contains("error")) throw InputError("{}.", answer["error"].get<std::string>());
  return answer;
}

Json given_variables(const ChatOptions& options) {
  if (options.variables.empty()) return Json::object();
  limits::check_json(options.variables, "--chat-template-kwargs");
  Json given = Json::parse(options.variables, nullptr, false);
  if (given.is_object()) return given;
  throw InputError(R"(--chat-template-kwargs must be a JSON object, such as '{{"enable_thinking": false}}'.)");
}

// As in transformers, a template sees bos_token, eos_token and their like. The older file counts as in HfSettings.
Json template_variables(const TokenizerSpec& spec, const ChatOptions& options) {
  Json variables = Json::object();
  if (spec.files.contains(kEosTokenRole)) variables["eos_token"] = spec.files.at(kEosTokenRole);
  if (spec.kind == "sentencepiece") variables.update({{"bos_token", "<s>"}, {"unk_token", "<unk>"}});
  for (const char* role : {kTokenizerConfigRole, kSpecialTokensRole}) {
    if (!spec.files.contains(role)) continue;
    const Json file = parse_object(spec.files.at(role), role);
    for (const auto& [key, value] : file.items()) {
      const Json& text = value.contains("content") ? value["content"] : value;
      if (key.ends_with("_token") && text.is_string()) variables[key] = text;
    }
    if (file.contains("added_tokens_decoder")) break;
  }
  variables.update(given_variables(options));
  return variables;
}

std::vector<HfSettings::Token> listed_tokens(const TokenizerSpec& spec) {
  std::vector<HfSettings::Token> tokens = hf_settings_of(spec).tokens;
  if (spec.files.contains(kTokenizerJsonRole)) {
    Json file = parse_object(spec.files.at(kTokenizerJsonRole), kTokenizerJsonRole);
    for (Json& token : file["added_tokens"]) {
      tokens.push_back({.text = token.at("content").get<std::string>(), .special = token["special"] == true});
    }
  }
  if (spec.files.contains(kEosTokenRole)) tokens.push_back({spec.files.at(kEosTokenRole)});
  if (spec.kind == "sentencepiece") tokens.insert(tokens.end(), {{"<unk>"}, {"<s>"}, {"</s>"}});
  return tokens;
}

}  // namespace

std::unique_ptr<ChatEncoder> open_chat(TokenizerSpec& spec, const ChatOptions& options, const std::string& name) {
  given_variables(options);  // which checks them
  const bool is_given = !options.chat_template.empty();
  if (is_given) set_chat_templates(spec, read_chat_templates(options.chat_template));
  const std::string origin = is_given ? options.chat_template.string() : name;
  const ChatTemplates templates = chat_templates_of(spec, name);
  if (!templates.contains("default")) {
    throw InputError("{} has no {}chat template. Give one with --chat-template: a Jinja file, or a model's folder.",
                     origin, templates.empty() ? "" : "default ");
  }
  try {
    return std::make_unique<ChatEncoder>(spec, options);
  } catch (const InputError& error) {
    throw InputError("{}: {}", origin, error.what());
  }
}

void ChatOmissions::add(const ChatOmissions& more) {
  tools += more.tools;
  documents += more.documents;
  reasoning += more.reasoning;
  unanswered += more.unanswered;
  unclosed += more.unclosed;
}

ChatEncoder::ChatEncoder(const TokenizerSpec& spec, const ChatOptions& options)
    : tokenizer_(make_tokenizer(spec)), child_(kPatienceFactor * options.most_seconds) {
  Json setup{{"templates", chat_templates_of(spec)},
             {"variables", template_variables(spec, options)},
             {"time", options.time},
             {"seconds", options.most_seconds},
             {"memory", limits::kTemplateMemoryBytes},
             {"replies_times_bytes", limits::kRepliesTimesBytes}};
  for (const char* key : {"tokens", "special", "ends"}) setup[key] = Json::array();
  const Ids ends = end_ids(spec, tokenizer_->vocabulary());
  for (const HfSettings::Token& token : listed_tokens(spec)) {
    const Ids ids = encode({token.text});
    if (ids.size() != 1 || trim(token.text).empty()) continue;
    added_[ids.front()] = token.text;
    setup["tokens"].push_back(token.text);
    if (token.special) setup["special"].push_back(token.text);
    if (std::ranges::count(ends, ids.front()) > 0) setup["ends"].push_back(token.text);
  }
  child_.send(as_line(setup));
  const std::string end = receive(child_).at("end");
  if (!end.empty()) reply_end_ = encode({end}).front();
}

// Text that goes on from other text must not get what a text's start gets, such as a space. So it is encoded behind a
// character that it does not merge with.
void ChatEncoder::encode_continuation(std::string_view text, Ids& ids) {
  for (const char* guard : {"0", "\n", "a", "\U000F0000"}) {
    Ids alone;
    Ids both;
    tokenizer_->encode(guard, alone);
    tokenizer_->encode(std::string(guard).append(text), both);
    if (alone.empty() || !begins_with(both, alone)) continue;
    ids.insert(ids.end(), both.begin() + std::ssize(alone), both.end());
    return;
  }
  throw InputError("the tokenizer cannot encode a reply apart from its prompt. End the prompt with a special token.");
}

Ids ChatEncoder::encode(const Pieces& pieces) {
  Ids ids;
  tokenizer_->encode(pieces.front(), ids);
  for (const std::string& piece : std::span(pieces).subspan(1)) encode_continuation(piece, ids);
  return ids;
}

// The ids of both together, unless a token would then span the two: the model is given its prompt's ids and no others.
Ids ChatEncoder::encode_after(const Pieces& prompt, const Ids& prompt_ids, const Pieces& reply) {
  Pieces both = prompt;
  both.back() += reply.front();
  both.insert(both.end(), reply.begin() + 1, reply.end());
  Ids ids = encode(both);
  if (begins_with(ids, prompt_ids)) return ids;
  ids = prompt_ids;
  for (const std::string& piece : reply) encode_continuation(piece, ids);
  return ids;
}

std::vector<ChatSample> ChatEncoder::samples(std::string_view line, ChatOmissions& omissions) {
  if (const std::string excess = limits::json_excess(line); !excess.empty())
    throw InputError("the JSON {}, which is past Weft's limit. Keep only the conversation.", excess);
  child_.send(std::string("train ").append(line));
  std::vector<ChatSample> samples;
  Ids answered;  // the last sample, up to the end of its last reply
  std::string answered_text;
  Json turn;
  while ((turn = receive(child_)).contains("prompt")) {
    const Pieces prompt = turn["prompt"];
    const Pieces reply = turn["reply"];
    const Ids prompt_ids = encode(prompt);
    const std::string prompt_text = joined(prompt);
    const size_t known = prompt_text.starts_with(answered_text) ? end_of_last_reply(answered, prompt_ids) : 0;
    if (known == 0) {
      samples.emplace_back();
      answered.clear();
    }
    ChatSample& sample = samples.back();
    sample.scored.resize(answered.size());
    sample.scored.resize(std::max<size_t>(answered.size() + prompt_ids.size() - known, 1), 0);
    const Ids both = encode_after(prompt, prompt_ids, reply);
    answered.insert(answered.end(), both.begin() + checked_cast<int64_t>(known), both.end());
    answered_text = prompt_text + joined(reply);
    sample.ids = answered;
    sample.scored.resize(answered.size(), 1);
    const Ids closing = encode({turn["closing"].get<std::string>()});  // which begins with the reply's last token
    sample.ids.insert(sample.ids.end(), closing.begin() + 1, closing.end());
    sample.scored.resize(sample.ids.size(), 0);
  }
  omissions.add({.tools = turn.value("tools", 0),
                 .documents = turn.value("documents", 0),
                 .reasoning = turn.value("reasoning", 0),
                 .unanswered = turn.value("unanswered", 0),
                 .unclosed = turn.value("unclosed", 0)});
  return samples;
}

Ids ChatEncoder::prompt(const std::vector<ChatMessage>& messages) {
  Json listed = Json::array();
  for (const auto& [role, content] : messages) listed.push_back({{"role", role}, {"content", content}});
  child_.send("prompt " + as_line({{"messages", listed}}));
  const Pieces pieces = receive(child_).at("prompt");
  receive(child_);
  return encode(pieces);
}

std::string ChatEncoder::spell(std::span<const int32_t> ids) const {
  std::string text;
  auto run = ids.begin();
  for (auto id = ids.begin(); id != ids.end(); ++id) {
    if (!added_.contains(*id)) continue;
    text += tokenizer_->decode({run, id}) + added_.at(*id);
    run = id + 1;
  }
  return text + tokenizer_->decode({run, ids.end()});
}

}  // namespace weft
