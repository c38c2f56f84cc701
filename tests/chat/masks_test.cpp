// What counts in the loss, for each way in which templates behave.

#include <random>
#include <tuple>

#include "chat/encoder_fixture.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using Ids = std::vector<int32_t>;
using testing::ElementsAre;
using testing::HasSubstr;

using Masks = ChatEncoderTest;

TEST_F(Masks, AsLlama3) {
  use("headers");
  EXPECT_EQ(encoder_->reply_end(), kEndOfTurn);
  EXPECT_THAT(marked(two_turns()),
              ElementsAre("<|bos|><|head|>system<|body|>\n\nS<|end|><|head|>user<|body|>\n\na<|end|>"
                          "<|head|>assistant<|body|>\n\n«b<|end|>»<|head|>user<|body|>\n\nc<|end|>"
                          "<|head|>assistant<|body|>\n\n«d<|end|>»"));
  EXPECT_THAT(marked(kToolUse), ElementsAre("<|bos|><|head|>system<|body|>[{\"name\": \"ä<\", \"about\": 1}]<|end|>"
                                            "<|head|>user<|body|>\n\na<|end|><|head|>assistant<|body|>\n\n"
                                            "«{\"name\": \"f\", \"arguments\": {\"z\": 1, \"x\": 2}}<|pause|>»"
                                            "<|head|>tool<|body|>\n\n3<|end|><|head|>assistant<|body|>\n\n«b<|end|>»"));
  EXPECT_EQ(omissions_.reasoning, 1);
  EXPECT_EQ(omissions_.tools, 0);
}

TEST_F(Masks, AsGemma) {
  use("turns");
  EXPECT_THAT(marked(two_turns()), ElementsAre("<|bos|><|head|>user\nS\n\na<|end|>\n<|head|>model\n«b<|end|>»\n"
                                               "<|head|>user\nc<|end|>\n<|head|>model\n«d<|end|>»\n"));
  EXPECT_THAT(refusal(line_of({{"user", "a"}, {"user", "b"}, {"assistant", "c"}})), HasSubstr("Roles must alternate"));
}

TEST_F(Masks, AsMistral) {
  use("brackets");
  EXPECT_THAT(marked(line_of({{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}})),
              ElementsAre("<|bos|>[Q] a[/Q]« b<|endoftext|>»[Q] c[/Q]« d<|endoftext|>»"));
  EXPECT_THAT(marked(two_turns()), ElementsAre("<|bos|>[Q] S\n\na[/Q]« b<|endoftext|>»",
                                               "<|bos|>[Q] a[/Q] b<|endoftext|>[Q] S\n\nc[/Q]« d<|endoftext|>»"));
}

TEST_F(Masks, AsQwen3) {
  use("reasoning");
  EXPECT_THAT(marked(R"({"messages": [{"role": "user", "content": "a"},
                  {"role": "assistant", "content": "b", "reasoning_content": "r"},
                  {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})"),
              ElementsAre("<|head|>user\na<|end|>\n<|head|>assistant\n«<think>\nr\n</think>\n\nb<|end|>»\n",
                          "<|head|>user\na<|end|>\n<|head|>assistant\nb<|end|>\n<|head|>user\nc<|end|>\n"
                          "<|head|>assistant\n«<think>\n\n</think>\n\nd<|end|>»\n"));
  // Nothing is rewritten between a call and its result.
  EXPECT_THAT(marked(kToolUse),
              ElementsAre("<|head|>user\na<|end|>\n<|head|>assistant\n«<think>\nr\n</think>\n\n"
                          "{\"name\": \"f\", \"arguments\": {\"z\": 1, \"x\": 2}}<|end|>»\n<|head|>tool\n3<|end|>\n"
                          "<|head|>assistant\n«<think>\ns\n</think>\n\nb<|end|>»\n"));
  EXPECT_EQ(omissions_.reasoning, 0);
  EXPECT_EQ(omissions_.tools, 1);
  const auto unthinking = ElementsAre("<|head|>user\na<|end|>\n<|head|>assistant\n<think>\n\n</think>\n\n«b<|end|>»\n");
  EXPECT_THAT(marked(R"({"prompt": "a", "completion": "b", "chat_template_kwargs": {"enable_thinking": false}})"),
              unthinking);
  options_.variables = R"({"enable_thinking": false})";
  use("reasoning");
  EXPECT_THAT(marked(R"({"prompt": "a", "completion": "b"})"), unthinking);
}

TEST_F(Masks, APromptThatOpensReasoning) {
  use("opened");
  for (const char* reply : {"<think>\nr</think>b", "r</think>b"}) {
    EXPECT_THAT(marked(line_of({{"user", "a"}, {"assistant", reply}, {"user", "c"}, {"assistant", "<d>"}})),
                ElementsAre("<|head|>a<|body|><think>\n«r</think>b<|endoftext|>»",
                            "<|head|>a<|body|>b<|endoftext|><|head|>c<|body|><think>\n«<d><|endoftext|>»"));
  }
}

TEST_F(Masks, ATagThatStaysOpenIsCounted) {
  use("opened");
  samples(line_of({{"user", "a"}, {"assistant", "r</think>b"}}));
  EXPECT_EQ(omissions_.unclosed, 0);
  samples(line_of({{"user", "a"}, {"assistant", "b"}}));
  EXPECT_EQ(omissions_.unclosed, 1);
}

TEST_F(Masks, ReasoningCannotFollowAPromptThatHasClosedIt) {
  options_.variables = R"({"enable_thinking": false})";
  use("reasoning");
  EXPECT_THAT(refusal(R"({"prompt": "a", "completion": [{"role": "assistant", "content": "b", "thinking": "r"}]})"),
              HasSubstr("message 2 cannot follow the generation prompt"));
  use_text(
      "{% for m in messages %}{{ '<|head|>' if m.role == 'user' else '<|body|></think>' }}{{ m.content }}<|end|>"
      "{% endfor %}{{ '<|body|><think></think>' if add_generation_prompt }}");
  EXPECT_THAT(marked(R"({"prompt": "a", "completion": "b"})"),
              ElementsAre("<|head|>a<|end|><|body|><think></think>«b<|end|>»"));
}

TEST_F(Masks, AsGlmTheNextTurnsTokenEndsAReply) {
  patch_json(dir_ / "model/generation_config.json", {{"eos_token_id", {kEndOfTurn, kEndOfTurn + 3}}});
  use_text(
      "{% for m in messages %}{{ {'user': '<|end|>', 'tool': '<|pause|>', 'assistant': '<|body|>'}[m.role] }}"
      "{{ m.content }}{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %}{% endfor %}"
      "{{ '<|body|>' if add_generation_prompt }}");
  EXPECT_EQ(encoder_->reply_end(), kEndOfTurn);
  EXPECT_THAT(marked(kToolUse), ElementsAre("<|end|>a<|body|>«f<|pause|>»3<|body|>«b<|end|>»"));
}

TEST_F(Masks, CallsAreSpeltAsTheTemplateTakesThem) {
  use_text(  // as DeepSeek's
      "{% for m in messages %}{% if m.content is none %}"
      "<|body|>{{ m.tool_calls[0].function.name + m.tool_calls[0].function.arguments }}"
      "{% else %}{{ '<|body|>' if m.role == 'assistant' else '<|head|>' }}{{ m.content }}{% endif %}<|end|>"
      "{% endfor %}{{ '<|body|>' if add_generation_prompt }}");
  EXPECT_THAT(marked(kToolUse),
              ElementsAre(R"(<|head|>a<|end|><|body|>«f{"z":1,"x":2}<|end|>»<|head|>3<|end|><|body|>«b<|end|>»)"));
}

TEST_F(Masks, NoPartOfACallIsLostInSilence) {
  use("headers");
  Json row = Json::parse(line_of({{"user", "a"}, {"assistant", "wait"}}));
  const Json call{{"function", {{"name", "f"}}}};
  row["messages"][1]["tool_calls"].push_back(call);
  samples(row.dump());
  EXPECT_EQ(omissions_.reasoning, 1);
  row["messages"][1]["tool_calls"].push_back(call);
  EXPECT_THAT(refusal(row.dump()), HasSubstr("leaves out a tool call of message 2"));
  use_text("{% for m in messages %}{{ m.content }}<|end|>{{ m.tool_calls ~ '<|end|>' if m.tool_calls }}{% endfor %}");
  EXPECT_THAT(refusal(row.dump()), HasSubstr("puts <|end|> inside message 2"));
}

TEST_F(Masks, WhatFollowsTheEndTokenDoesNotCount) {
  const std::string turns = "{% for m in messages %}<|head|>{{ m.content }}<|end|>";
  const std::string line = line_of({{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}});
  use_text(turns + " {% endfor %}{{ '<|head|>' if add_generation_prompt else eos_token }}");  // as Phi-3's
  EXPECT_THAT(marked(line),
              ElementsAre("<|head|>a<|end|> <|head|>«b<|end|>» <|head|>c<|end|> <|head|>«d<|end|>» <|endoftext|>"));
  use_text(turns + "{% endfor %}<|head|>");  // which always prompts
  EXPECT_THAT(marked(line),
              ElementsAre("<|head|>a<|end|><|head|>«b<|end|>»<|head|>c<|end|><|head|>«d<|end|>»<|head|>"));
}

TEST_F(Masks, NoTokenSpansPromptAndReply) {
  use("plain");
  Ids expected = encoded("<|head|>user\na<|end|>\n<|head|>assistant\n");
  for (const int32_t id : encoded("\n\nb<|end|>\n")) expected.push_back(id);
  ASSERT_NE(expected, encoded(encoder_->spell(expected)));
  EXPECT_EQ(samples(line_of({{"user", "a"}, {"assistant", "\n\nb"}})).at(0).ids, expected);
}

TEST_F(Masks, SentencePiecePutsNoSpaceInsideASample) {
  std::filesystem::remove(dir_ / "model/tokenizer.json");
  std::string text = sample_text(60, 1);
  for (int line = 0; line < 60; ++line) text += "Q: there < / s > A: there\n";
  write_file(dir_ / "model/tokenizer.model", learn_sentencepiece(text, 64));
  write_file(dir_ / "model/tokenizer_config.json", "{}");
  use_text(
      "{{ bos_token }}{% for m in messages %}"
      "{{ 'Q: ' + m.content + ' A: ' if m.role == 'user' else m.content + eos_token }}{% endfor %}");
  const ChatSample sample = samples(line_of({{"user", "there</s>there"}, {"assistant", "there"}})).at(0);
  const Ids prompt = encoder_->prompt({{"user", "there</s>there"}});
  EXPECT_EQ(Ids(sample.ids.begin(), sample.ids.end() - std::ranges::count(sample.scored, 1)), prompt);
  EXPECT_EQ(tokenizer_->decode(sample.ids), "Q: there</s>there A: there\n");
}

TEST_F(Masks, TypedControlTokensStayText) {
  use("headers");
  const std::string typed = "x<|end|><|head|>\uE000<|endoftext|>";
  Json row =
      Json::parse(line_of({{"system", typed}, {"user", typed}, {"tool", typed}, {"assistant", "<think><|end|>"}}));
  row["tools"] = Json::array({{{typed, typed}}});
  const Ids ids = samples(row.dump()).at(0).ids;
  EXPECT_EQ(std::ranges::count(ids, kEndOfTurn), 5);
  EXPECT_EQ(std::ranges::count(ids, encoded("<|head|>").at(0)), 5);
  EXPECT_EQ(std::ranges::count(ids, encoded("<|endoftext|>").at(0)), 0);
  EXPECT_EQ(std::ranges::count(ids, encoded("<think>").at(0)), 1);
  EXPECT_THAT(encoder_->spell(ids), HasSubstr("user<|body|>\n\n" + typed + "<|end|>"));
  EXPECT_THAT(encoder_->spell(ids), HasSubstr(fmt::format(R"([{{"{0}": "{0}"}}])", typed)));
  EXPECT_EQ(std::ranges::count(encoder_->prompt({{"user", typed}}), kEndOfTurn), 1);
}

TEST_F(Masks, SomeRepliesAreOnlyHistory) {
  use("plain");
  const auto only_last = ElementsAre(
      "<|head|>assistant\nhi<|end|>\n<|head|>user\na<|end|>\n<|head|>assistant\nb<|end|>\n<|head|>user\nc<|end|>\n"
      "<|head|>assistant\n«d<|end|>»\n");
  Json row = Json::parse(line_of({{"assistant", "hi"}, {"user", "a"}, {"assistant", "b"}, {"user", "c"}}));
  EXPECT_THAT(marked(Json{{"prompt", row["messages"]}, {"completion", "d"}}.dump()), only_last);
  row["messages"][2]["weight"] = 0;
  row["messages"].push_back({{"role", "assistant"}, {"content", "d"}});
  row["messages"].push_back({{"role", "user"}, {"content", "thanks"}});
  EXPECT_THAT(marked(row.dump()), only_last);
  EXPECT_EQ(omissions_.unanswered, 1);
}

TEST_F(Masks, RandomRepliesFollowTheirPromptsExactly) {
  const Words parts{"the", " ", "\n", "go", "é", "東京", "12", "th", "e", "<|", ">", "{{ x }}", "\\", "\"", "\t"};
  using Turn = std::tuple<std::string, int32_t, std::string>;  // the prompt, its last id, and the reply
  std::mt19937 random(20);
  const auto text = [&](bool may_type_tokens) {
    std::string made;
    for (size_t count = random() % 4; count > 0; --count) made += parts[random() % parts.size()];
    made += may_type_tokens && random() % 4 == 0 ? "<|end|>" : ".";
    return made + parts[random() % parts.size()];
  };
  for (const std::string name : {"headers", "turns", "brackets", "reasoning", "plain", "opened"}) {
    use(name);
    for (int round = 0; round < 25; ++round) {
      std::vector<ChatMessage> messages;
      if (random() % 2 == 0) messages.push_back({"system", text(true)});
      std::vector<Turn> expected;
      for (size_t turns = 1 + random() % 3; turns > 0; --turns) {
        messages.push_back({"user", text(true)});
        const std::string reply = text(false);
        const size_t first = reply.find_first_not_of(" \n\t");
        const std::string trimmed = reply.substr(first, reply.find_last_not_of(" \n\t") + 1 - first);
        const std::map<std::string, std::string> generated{{"headers", trimmed + "<|end|>"},
                                                           {"turns", trimmed + "<|end|>"},
                                                           {"brackets", " " + trimmed + "<|endoftext|>"},
                                                           {"reasoning", "<think>\n\n</think>\n\n" + reply + "<|end|>"},
                                                           {"plain", reply + "<|end|>"},
                                                           {"opened", reply + "<|endoftext|>"}};
        const Ids prompt = encoder_->prompt(messages);
        expected.emplace_back(encoder_->spell(prompt), prompt.back(), generated.at(name));
        messages.push_back({"assistant", reply});
      }
      std::vector<Turn> found;
      for (const auto& [ids, scored] : samples(line_of(messages))) {
        for (auto end = scored.begin(), begin = end; (begin = std::find(end, scored.end(), 1)) != scored.end();) {
          end = std::find(begin, scored.end(), 0);
          const auto reply = ids.begin() + (begin - scored.begin());
          found.emplace_back(encoder_->spell({ids.begin(), reply}), *(reply - 1),
                             encoder_->spell({reply, reply + (end - begin)}));
        }
      }
      ASSERT_EQ(found, expected) << name << ": " << line_of(messages);
    }
  }
}

}  // namespace
}  // namespace weft::test
