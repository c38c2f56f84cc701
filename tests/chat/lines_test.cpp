// The forms in which a line holds a conversation, and the lines that are refused.

#include "chat/encoder_fixture.hpp"
#include "core/limits.hpp"

namespace weft::test {
namespace {

using testing::HasSubstr;

using ConversationLines = ChatEncoderTest;

TEST_F(ConversationLines, AllFormatsGiveTheSameSample) {
  use("headers");
  const Words expected = marked(line_of({{"system", "S"}, {"user", "a"}, {"assistant", "bc"}}));
  for (const char* line : {
           R"({"conversations": [{"from": "system", "value": "S"}, {"from": "human", "value": "a"},
                                 {"from": "gpt", "value": "bc"}], "id": NaN})",
           R"({"system": "S", "tools": "", "conversations": [{"role": "user", "content": "a"},
                                                             {"from": "assistant", "value": "bc"}]})",
           R"({"system": "S", "prompt": "a", "completion": "bc", "messages": null})",
           R"({"prompt": [{"role": "system", "content": "S"}, {"role": "user", "content": "a", "tool_calls": null}],
               "completion": [{"role": "assistant",
                               "content": [{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]}]})",
       }) {
    EXPECT_EQ(marked(line), expected) << line;
  }
  EXPECT_EQ(marked(R"({"tools": "[{\"name\": \"ä<\", \"about\": 1}]", "conversations": [{"from": "human", "value": "a"},
                {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"z\": 1, \"x\": 2}}"},
                {"from": "observation", "value": "3"}, {"from": "gpt", "value": "b"}]})"),
            marked(kToolUse));
}

TEST_F(ConversationLines, BadLinesAreRefusedAndTheNextIsRead) {
  use("brackets");
  std::string private_use;
  for (int code = 0xE000; code < 0xF900; ++code) private_use += fmt::format("\\u{:x}", code);
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"prompt": "a", "completion": ")" + private_use + R"("})", "every private-use character"},
      {R"({"prompt": "a", "completion": "b", "tools": ")" + std::string(100'000, '[') + R"("})", "nests too deeply"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "function": 1}}]}]})",
       "one \"function\" inside another"},
      {line_of({{"user", "a"}, {"robot", "b"}}), "message 2 has the unknown role \"robot\""},
      {R"({"conversations": [{"from": "bing", "value": "a"}]})", "unknown role \"bing\""},
      {R"({"messages": [{"content": "a"}]})", "message 1 has no \"role\""},
      {R"({"messages": [{"role": "user"}]})", "message 1 has no text"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "message 1 has no text"},
      {R"({"messages": []})", "no reply"},
      {line_of({{"user", "a"}}), "no reply"},
      {line_of({{"assistant", "a"}}), "no reply"},
      {line_of({{"user", "a"}, {"assistant", " "}}), "message 2 is an empty reply"},
      {R"({"messages": [)", "not JSON, at character 15"},
      {"1", "not a JSON object"},
      {"[", "begins a JSON array"},
      {R"({"system": "S", "messages": [{"role": "system", "content": "T"}]})", "Keep one of them"},
      {R"({"messages": "a"})", "\"messages\" must be a list of objects"},
      {R"({"text": "a"})", "no conversation"},
      {R"({"prompt": "a\ud800", "completion": "b"})", "half of a surrogate pair"},
      {R"({"prompt": "a", "completion": [{"role": "assistant", "content": "b", "weight": 0.5}]})", "Use 0 or 1"},
      {kToolUse, "leaves out a tool call of message 2"},
      {line_of({{"user", "a"}, {"system", "S"}, {"user", "b"}, {"assistant", "c"}}), "messages of the role system"},
      {std::string(200, '['), "past Weft's limit"}};
  for (const auto& [line, message] : cases) EXPECT_THAT(refusal(line), HasSubstr(message)) << line;
  EXPECT_EQ(samples(two_turns()).size(), 2);
}

TEST_F(ConversationLines, AConversationsRepliesTimesItsBytesAreLimited) {
  use("turns");
  std::vector<ChatMessage> messages;
  for (int turn = 0; turn < 4096; ++turn) messages.insert(messages.end(), {{"user", "a"}, {"assistant", ""}});
  std::string line = line_of(messages);
  line.resize(limits::kRepliesTimesBytes / 4096, ' ');
  EXPECT_THAT(refusal(line), HasSubstr("message 2 is an empty reply"));  // so its rendering has begun
  EXPECT_THAT(refusal(line + " "), HasSubstr("4,096 replies times its 1,048,577 bytes"));
}

}  // namespace
}  // namespace weft::test
