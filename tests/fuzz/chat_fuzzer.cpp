// A chat template, and a conversation on one line. The template is the name of one in tests/chat/templates, or a text.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "chat/chat_encoder.hpp"
#include "core/hash.hpp"
#include "core/lines.hpp"
#include "fuzz.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/model_tokenizer.hpp"

namespace weft::fuzz {
namespace {

const Files& known_templates() {
  static const Files templates = files_in(source_path("tests/chat/templates"));
  return templates;
}

std::unique_ptr<ChatEncoder> open_with(const std::string& chat_template) {
  static const TokenizerSpec base = [] {
    TokenizerSpec spec = tokenizer_for_data(source_path("tests/interop/hf/llama"), "");
    nlohmann::json json = nlohmann::json::parse(spec.files.at(kTokenizerJsonRole));
    int64_t id = make_tokenizer(spec)->vocabulary().size;
    for (const char* text : {"<|bos|>", "<|end|>", "<|head|>", "<|body|>", "<|pause|>", "<think>", "</think>"})
      json["added_tokens"].push_back({{"id", id++}, {"content", text}, {"special", text[1] == '|'}});
    spec.files[kTokenizerJsonRole] = json.dump();
    return spec;
  }();
  TokenizerSpec spec = base;
  spec.files[kChatTemplateRole] = chat_template;
  return open_chat(spec, {.variables = R"({"bos_token": "<|bos|>"})", .time = 0, .most_seconds = 1}, "the model");
}

void check(const ChatSample& sample, const ChatEncoder& encoder) {
  require(sample.ids.size() == sample.scored.size(), "each token has a mark");
  require(!sample.scored.empty() && sample.scored.front() == 0, "a sample's first token does not count");
  const int64_t size = encoder.tokenizer().vocabulary().size;
  require(std::ranges::all_of(sample.ids, [&](int32_t id) { return id >= 0 && id < size; }),
          "every id is in the vocabulary");
  encoder.spell(sample.ids);
}

// Returns the cause of a refusal, or nothing.
std::string encode(ChatEncoder& encoder, std::string_view line) {
  try {
    ChatOmissions omissions;
    const std::vector<ChatSample> samples = encoder.samples(line, omissions);
    require(!samples.empty(), "a conversation gives a sample");
    for (const ChatSample& sample : samples) check(sample, encoder);
    return "";
  } catch (const InputError& error) {
    note_refusal(error);
    return error.what();
  }
}

// libFuzzer cannot see inside Python. The start of a message, less its numbers, tells which check has refused.
void note_cause(std::string cause) {
  cause.resize(std::min({cause.size(), cause.find("unknown role"), size_t{64}}));
  std::erase_if(cause, [](unsigned char letter) { return std::isalpha(letter) == 0; });
  note_outcome(cause);
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/chat/chat_lines.py", "lib/chat/renderer.py"};
}

std::vector<Parts> seeds() {
  const std::string turns = R"({"messages": [{"role": "user", "content": "the <|end|>"},)"
                            R"( {"role": "assistant", "content": "a\nb", "weight": 1},)"
                            R"( {"role": "user", "content": [{"type": "text", "text": "\u00e9"}]},)"
                            R"( {"role": "assistant", "content": "c"}]})";
  std::vector<Parts> all{
      {"turns.jinja", R"({"system": "brief", "prompt": "a", "completion": [{"role": "assistant", "content": "b"}]})"},
      {"reasoning.jinja", R"({"conversations": [{"from": "human", "value": "a"}, {"from": "function_call", "value": )"
                          R"("{\"name\": \"f\"}"}, {"from": "observation", "value": "1"}, {"from": "gpt", "value": )"
                          R"("b"}], "tools": "[{\"name\": \"f\"}]"})"},
      {"reasoning.jinja", R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "thinking": "hm", )"
                          R"("tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": 1}"}}]}], )"
                          R"("documents": [{"title": "t"}], "chat_template_kwargs": {"enable_thinking": true}})"}};
  for (const auto& [name, text] : known_templates()) all.insert(all.end(), {{name, turns}, {text, turns}});
  return all;
}

void consume(const Parts& parts) {
  std::vector<std::string> conversations;
  lines::for_each(parts[1], {}, "chat.jsonl",
                  [&](std::string_view line, int64_t) { conversations.emplace_back(line); });
  if (!known_templates().contains(parts[0])) {
    // Python takes as long to start as to render a hundred conversations, so only a few new templates get their turn.
    if (std::ranges::count(known_templates(), parts[0], &Files::value_type::second) > 0) return note_outcome(parts[0]);
    if (parts[0].find("{%") == std::string::npos || hash_bytes(parts[0]) % 4 != 0) return;
    const std::unique_ptr<ChatEncoder> encoder = open_with(parts[0]);
    for (const std::string& line : conversations) {
      if (encoder->is_running()) encode(*encoder, line);
    }
    if (encoder->is_running()) encoder->prompt({{"user", parts[1]}});
    return;
  }

  static std::map<std::string, std::unique_ptr<ChatEncoder>> encoders;
  std::unique_ptr<ChatEncoder>& encoder = encoders[parts[0]];
  if (!encoder) encoder = open_with(known_templates().at(parts[0]));
  for (const std::string& line : conversations) {
    const std::string cause = encode(*encoder, line);
    note_cause(cause);
    require(encoder->is_running(), "no conversation ends the renderer");
    require(!cause.starts_with("Weft fails"), "a conversation is refused by a check, and not by an accident");
  }
}

}  // namespace weft::fuzz
