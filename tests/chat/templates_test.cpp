// Where a chat template is found, and what it may do.

#include "chat/encoder_fixture.hpp"
#include "tokenize/chat_templates.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;

using Templates = ChatEncoderTest;

TEST_F(Templates, TemplatesRunInASandbox) {
  for (const char* text : {"{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}",
                           "{{ raise_exception.__globals__.os }}", "{{ namespace(__html__=1) }}"}) {
    EXPECT_THAT(input_error_of([&] { use_text(text); }), HasSubstr("SecurityError")) << text;
  }
  EXPECT_THAT(input_error_of([&] { use_text("\n{% if %}"); }),
              HasSubstr("own.jinja: the chat template fails at its line 2"));
  options_.time = 1'000'000'000;
  use_text("{{ strftime_now('%Y') }}{{ dict(b=1, a=2) | tojson(sort_keys=true, separators=(',', ':')) }}");
  EXPECT_EQ(encoder_->spell(encoder_->prompt({{"user", "a"}})), R"(2001{"a":2,"b":1})");
  EXPECT_EQ(encoder_->reply_end(), std::nullopt);
}

TEST_F(Templates, ATemplateThatLoopsIsStopped) {
  options_.most_seconds = 0.5;
  EXPECT_THAT(input_error_of(
                  [&] { use_text("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"); }),
              HasSubstr("does not finish"));
}

TEST_F(Templates, ATemplateThatFillsMemoryIsStopped) {
  EXPECT_THAT(input_error_of([&] { use_text("{{ 'a' * (messages | length) * 2 ** 32 }}"); }),
              HasSubstr("takes more than 8 GiB of memory"));
}

TEST_F(Templates, TheTemplateIsFoundWhereTransformersFindsIt) {
  const auto saying = [](const std::string& word) {
    return word + "{{ tools }}{% for m in messages %}{{ m.content }}<|end|>{% endfor %}";
  };
  const auto chosen = [&] {
    open("");
    return std::pair(marked(R"({"prompt": "a", "completion": "b"})").at(0).substr(0, 4),
                     marked(R"({"prompt": "a", "completion": "b", "tools": [{}]})").at(0).substr(0, 4));
  };
  using Pair = std::pair<std::string, std::string>;
  const Path config = dir_ / "model/tokenizer_config.json";
  EXPECT_THAT(input_error_of(chosen), HasSubstr("model has no chat template. Give one with --chat-template"));
  patch_json(config, {{"chat_template", saying("text")}});
  EXPECT_EQ(chosen(), Pair("text", "text"));
  Json listed = Json::array({{{"name", "tool_use"}, {"template", saying("tool")}}});
  patch_json(config, {{"chat_template", listed}});
  EXPECT_THAT(input_error_of(chosen), HasSubstr("no default chat template"));
  listed.push_back({{"name", "default"}, {"template", saying("list")}});
  patch_json(config, {{"chat_template", listed}});
  EXPECT_EQ(chosen(), Pair("list", "tool"));
  write_file(dir_ / "model/chat_template.jinja", saying("file"));
  EXPECT_EQ(chosen(), Pair("file", "file"));
  std::filesystem::create_directory(dir_ / "model/additional_chat_templates");
  write_file(dir_ / "model/additional_chat_templates/tool_use.jinja", saying("more"));
  EXPECT_EQ(chosen(), Pair("file", "more"));
  EXPECT_EQ(read_chat_templates(dir_ / "model"),
            (ChatTemplates{{"default", saying("file")}, {"tool_use", saying("more")}}));
  EXPECT_EQ(read_chat_templates(config).at("default"), saying("list"));
}

}  // namespace
}  // namespace weft::test
