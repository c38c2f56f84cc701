#pragma once

#include "chat/chat_encoder.hpp"
#include "chat/chat_model.hpp"
#include "support/program.hpp"
#include "tokenize/model_tokenizer.hpp"

namespace weft::test {

inline std::string line_of(const std::vector<ChatMessage>& messages) {
  nlohmann::json listed = nlohmann::json::array();
  for (const auto& [role, content] : messages) listed.push_back({{"role", role}, {"content", content}});
  return nlohmann::json{{"messages", listed}}.dump();
}

inline std::string two_turns() {
  return line_of({{"system", "S"}, {"user", "a"}, {"assistant", " b "}, {"user", "c"}, {"assistant", "d"}});
}

inline constexpr const char* kToolUse = R"({"tools": [{"name": "ä<", "about": 1}], "messages": [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": null, "reasoning": "r",
     "tool_calls": [{"function": {"name": "f", "arguments": "{\"z\":1,\"x\":2}"}}]},
    {"role": "tool", "content": "3"}, {"role": "assistant", "content": "b", "thinking": "s"}]})";

class ChatEncoderTest : public testing::Test {
 protected:
  void SetUp() override { make_base_model(dir_ / "model"); }

  void use(const std::string& name) { open(template_file(name)); }

  void use_text(const std::string& text) {
    write_file(dir_ / "own.jinja", text);
    open(dir_ / "own.jinja");
  }

  void open(const Path& chat_template) {
    options_.chat_template = chat_template;
    TokenizerSpec spec = tokenizer_for_data(dir_ / "model", "");
    encoder_ = open_chat(spec, options_, "model");
    tokenizer_ = make_tokenizer(spec);
  }

  std::vector<ChatSample> samples(std::string line) {
    std::erase(line, '\n');
    return encoder_->samples(line, omissions_);
  }

  // Each sample's text, with what counts between « and ».
  Words marked(const std::string& line) {
    Words texts;
    for (const auto& [ids, scored] : samples(line)) {
      EXPECT_EQ(ids.size(), scored.size());
      std::string& text = texts.emplace_back();
      for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
        while (end < ids.size() && scored[end] == scored[begin]) ++end;
        const std::string run = encoder_->spell(std::span(ids).subspan(begin, end - begin));
        text += scored[begin] == 1 ? "«" + run + "»" : run;
      }
    }
    return texts;
  }

  std::vector<int32_t> encoded(const std::string& text) const {
    std::vector<int32_t> ids;
    tokenizer_->encode(text, ids);
    return ids;
  }

  std::string refusal(const std::string& line) {
    return input_error_of([&] { samples(line); });
  }

  TempDir dir_;
  ChatOptions options_;
  ChatOmissions omissions_;
  std::unique_ptr<ChatEncoder> encoder_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace weft::test
