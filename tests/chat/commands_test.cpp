// From JSON Lines to a model that chats, as a user runs it.

#include <fcntl.h>

#include <set>

#include "chat/chat_model.hpp"
#include "corpus/corpus.hpp"
#include "hdf5/archive.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kLine = R"({"prompt": "we", "completion": "go"})"
                              "\n";

// Short, since the model has 64 positions. The message "?" makes it tell what it was given.
constexpr const char* kTemplate =
    "{% if messages[-1].content == '?' %}{{ raise_exception(messages | map(attribute='content') | join('|')) }}"
    "{% endif %}{% for m in messages %}{{ '<|body|>' if m.role == 'assistant' else '<|head|>' }}{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|body|>{% endif %}";

class Chat : public WithRefusals<> {
 protected:
  void SetUp() override {
    make_base_model(dir_ / "base");
    write_file(dir_ / "own.jinja", kTemplate);
    write_file(dir_ / "talk.jsonl", kLine);
  }

  static std::string prep(const std::string& more = "--destdir data") {
    return "prep --model base --chat-template own.jinja --documents chat --trainpref talk.jsonl " + more;
  }

  static std::string generate(const std::string& more) {
    return fmt::format("generate --path base --chat --chat-template own.jinja {} {}", device_flags(), more);
  }

  void use_python(const std::string& script) {
    write_file(dir_ / "python", "#!/bin/sh\n" + script + "\n");
    fs::permissions(dir_ / "python", fs::perms::owner_all);
    environment_ = {"WEFT_PYTHON=./python"};
  }
};

TEST_F(Chat, PrepWritesTheMaskAndShowsIt) {
  write_file(dir_ / "talk.jsonl", std::string("\xEF\xBB\xBF\r\n") + kLine + R"({"prompt": "a", "completion": "b"})");
  EXPECT_THAT(succeed(prep()).all(),
              AllOf(HasSubstr("<|head|>we<|end|><|body|>[[go<|end|>]]\n"),
                    HasSubstr("13 tokens in 2 samples from 2 conversations; 4 count in the loss (30.8%)")));
  const std::unique_ptr<Corpus> corpus = open_corpus(dir_ / "data", "train");
  std::vector<uint8_t> scored(corpus->info().tokens);
  corpus->read_scored(0, scored);
  EXPECT_THAT(scored, testing::ElementsAre(0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1));
  const hdf5::Archive archive = hdf5::Archive::open(dir_ / "data/train.h5");
  EXPECT_EQ(archive.get_int("/", "format_version"), 2);
  EXPECT_TRUE(archive.exists("/checksums/scored"));
}

TEST(ChatFormat, AFileOfVersion2StillOpens) {
  const std::unique_ptr<Corpus> corpus = open_corpus(source_dir() / "tests/chat/format_2", "train");
  std::vector<int32_t> ids(9);
  std::vector<uint8_t> scored(9);
  corpus->read_tokens(0, ids);
  corpus->read_scored(0, scored);
  EXPECT_THAT(ids, testing::ElementsAre(85, 26, 87, 69, 0, 65, 26, 266, 0));
  EXPECT_THAT(scored, testing::ElementsAre(0, 0, 0, 0, 0, 0, 0, 1, 1));
  EXPECT_EQ(corpus->info().documents, 2);
}

TEST_F(Chat, AFileOfVersion2StillTrains) {
  fs::copy(source_dir() / "tests/chat/format_2", dir_ / "data");
  succeed(training("run", "--max-epoch 1 --batch-size 8 --disable-validation"));
  EXPECT_THAT(column(metrics("run", "update"), "wpb"), testing::ElementsAre(4));
}

TEST_F(Chat, TheDigestTellsMasksApart) {
  std::set<uint64_t> digests;
  for (const int weight : {0, 1}) {
    write_file(dir_ / "talk.jsonl",
               fmt::format(R"({{"prompt": "a", "completion": [{{"from": "gpt", "value": "b", "weight": {}}}, )"
                           R"({{"from": "gpt", "value": "c"}}]}})",
                           weight));
    succeed(prep(fmt::format("--destdir {}", weight)));
    digests.insert(open_corpus(dir_ / std::to_string(weight), "train")->info().digest);
  }
  EXPECT_EQ(digests.size(), 2);
}

TEST_F(Chat, RanksAndThreadsGiveOneFileAndNameTheLineAtFault) {
  std::string text;
  for (unsigned line = 0; line < 60; ++line) {
    text += Json{{"prompt", sample_text(3, line)}, {"completion", sample_text(2, line)}, {"id", std::string(9000, 'x')}}
                .dump() +
            "\n";
  }
  write_file(dir_ / "talk.jsonl", text);
  succeed(prep("--destdir one --workers 1"));
  succeed(prep("--destdir many --workers 2"), "2");
  EXPECT_TRUE(read_file(dir_ / "one/train.h5") == read_file(dir_ / "many/train.h5"));

  write_file(dir_ / "talk.jsonl", text + "\n" + R"({"messages": [{"role": "robot", "content": "a"}]})");
  expect_refused(prep(), "talk.jsonl, line 62: message 1 has the unknown role \"robot\"", "2");
  write_file(dir_ / "talk.jsonl", std::string(kLine) + R"({"messages": [{"role": "user", "content": "a"}]})");
  expect_refused(prep(), "talk.jsonl, line 2: the conversation has no reply");
  write_file(dir_ / "talk.jsonl", std::string(kLine) + kLine + "{\"messages\n");
  expect_refused(prep(), "talk.jsonl, line 3: the line is not JSON");
  EXPECT_FALSE(fs::exists(dir_ / "data"));
}

TEST_F(Chat, FlagsThatCannotWorkAreRefused) {
  expect_refused("prep --documents chat --trainpref talk.jsonl", "--documents chat needs --model");
  expect_refused("prep --model base --trainpref talk.jsonl", "line 1: this is a conversation. Give --documents chat");
  expect_refused("prep --model base --trainpref talk.jsonl --chat-template own.jinja",
                 "no use without --documents chat");
  expect_refused(prep("--chat-template-kwargs 1"), "must be a JSON object");
  expect_refused("generate --cpu --path base --system S", "--system needs --chat");
  expect_refused("generate --cpu --path base --chat", "base has no chat template");
  write_file(dir_ / "own.jinja", "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}");
  expect_refused(prep(), "could not learn to stop");
}

TEST_F(Chat, TroubleWithPythonIsNamed) {
  environment_ = {"WEFT_PYTHON=no-such-python"};
  expect_refused(prep(), "no-such-python cannot be run: No such file or directory. Install python3 and python3-jinja2");
  const std::string python = environment("WEFT_PYTHON", "python3");
  use_python(fmt::format("exec '{}' -S -E \"$@\"", python));
  expect_refused(prep(), "Jinja2 is missing. Install it with");
  // A setup that is too large for the socket meets a reader that has gone.
  write_file(dir_ / "own.jinja", std::string(1 << 20, 'x'));
  use_python("echo >&3; kill -SEGV $$");
  expect_refused(prep(), "has stopped: it got signal 11");
}

TEST_F(Chat, APythonWithoutJinjaIsPassedOver) {
  fs::create_directory(dir_ / "bin");
  use_python("touch tried; exit 1");
  fs::rename(dir_ / "python", dir_ / "bin/python3");
  const Path named = environment("WEFT_PYTHON");
  environment_ = {"WEFT_PYTHON=", fmt::format("PATH={}:{}:{}", (dir_ / "bin").string(), named.parent_path().string(),
                                              environment("PATH"))};
  succeed(prep());
  EXPECT_TRUE(fs::exists(dir_ / "tried"));
}

TEST_F(Chat, ModulesInTheWorkingFolderAreNotRun) {
  for (const char* name : {"jinja2.py", "json.py", "re.py"}) write_file(dir_ / name, "raise SystemExit('wrong one')");
  environment_ = {"PYTHONPATH=.:" + environment("PYTHONPATH")};
  succeed(prep());
}

TEST_F(Chat, ABaseModelLearnsToReplyAndKeepsItsTemplate) {
  std::string text;
  for (int line = 0; line < 8; ++line) text += kLine;
  write_file(dir_ / "talk.jsonl", text);
  patch_json(dir_ / "base/tokenizer_config.json", {{"chat_template", "an older one"}});
  succeed(prep());
  const std::string train =
      "train data --cpu --threads 1 --finetune-from-model base --tokens-per-sample 64 "
      "--batch-size 1 --lr 0.01 --save-interval 1000 --max-update ";
  succeed(train + "2");
  fs::remove_all(dir_ / "base");
  succeed(train + "200");
  succeed("export --path checkpoints/checkpoint_last.h5 --out out --format hf");
  EXPECT_EQ(read_file(dir_ / "out/chat_template.jinja"), kTemplate);
  EXPECT_THAT(read_file(dir_ / "out/tokenizer_config.json"), Not(HasSubstr("an older one")));
  for (const char* file : {"out/config.json", "out/generation_config.json"}) {
    EXPECT_THAT(Json::parse(read_file(dir_ / file))["eos_token_id"].get<std::vector<int>>(), Contains(kEndOfTurn));
  }
  for (const char* path : {"checkpoints/checkpoint_last.h5", "out"}) {
    EXPECT_EQ(succeed(fmt::format("generate --cpu --chat --path {}", path), "1", "we\n\nwe\n").output, "go\n\ngo\n");
  }
}

TEST_F(Chat, AnAdapterAndItsMergedModelKeepTheTemplate) {
  const std::string own =
      "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
      "{% if add_generation_prompt %}assistant:{% endif %}";
  write_file(dir_ / "own.jinja", own);
  succeed(prep());
  succeed("train data --cpu --threads 1 --finetune-from-model base --lora-rank 2 --lr 0.01 --max-update 1");
  for (const std::string format : {"peft", "hf"}) {
    succeed(fmt::format("export --path checkpoints/checkpoint_last.h5 --out {0} --format {0}", format));
    EXPECT_EQ(read_file(dir_ / format / "chat_template.jinja"), own);
  }
}

TEST_F(Chat, RepliesDoNotDependOnTheRanks) {
  for (const char* flags : {"--max-len-b 4 --sampling", "--max-len-b 4 --sampling --keep-history"}) {
    const Outcome alone = succeed(generate(flags), "1", "a\nb\n\nc\n");
    EXPECT_GT(alone.output.size(), 4);
    EXPECT_EQ(succeed(generate(flags), "1+2", "a\nb\n\nc\n").output, alone.output);
  }
}

TEST_F(Chat, PipedLinesStandAloneUnlessHistoryIsKept) {
  const std::string flags = "--max-len-b 2 --min-len 2 --system S ";
  expect_refused(generate(flags), "line 2: the chat template refuses this conversation: S|?.", "1", "a\n?\n");
  const Outcome kept = run(generate(flags + "--keep-history"), "1", "a\n?\n");
  EXPECT_THAT(kept.errors, AllOf(testing::ContainsRegex("conversation: S\\|a\\|.+\\|\\?"),
                                 HasSubstr("the reply to line 1 is cut off at --max-len-b 2")));
}

TEST_F(Chat, ALongConversationLosesItsOldestTurns) {
  const std::string turns = fmt::format("{}\n{}\nz\n?\n", std::string(30, 'x'), std::string(30, 'y'));
  const Outcome outcome = run(generate("--max-len-b 2 --system S --keep-history"), "1", turns);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("outgrown 64 positions, so the model forgets its oldest 1 turn"),
                                    HasSubstr("conversation: S|yyy")));
  expect_refused(generate(""), "line 1: the prompt has 73 tokens, which leaves none of 64", "1", std::string(70, 'x'));
  EXPECT_THAT(succeed(generate("--min-len 9"), "1", std::string(58, 'x')).errors, HasSubstr("all 64 positions"));
}

TEST_F(Chat, ATerminalHoldsOneConversation) {
  const Handle<int, ::close> terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  ASSERT_TRUE(terminal.get() >= 0 && ::grantpt(terminal.get()) == 0 && ::unlockpt(terminal.get()) == 0);
  Words command{"sh", "-c", R"(exec "$@" <"$0" >"$0" 2>&1)", ::ptsname(terminal.get())};
  for (const std::string& word : weft_command(generate("--max-len-b 2 --min-len 2"))) command.push_back(word);
  Process process(command, launch());
  std::string screen;
  const auto wait_for_prompt = [&] {
    screen.clear();
    process.wait_until([&] {
      char byte = 0;
      while (::read(terminal.get(), &byte, 1) == 1) screen += byte;
      return screen.ends_with("\n> ");
    });
  };
  const auto type = [&](const std::string& keys) { EXPECT_GT(::write(terminal.get(), keys.data(), keys.size()), 0); };
  wait_for_prompt();
  for (const std::string& line : Words{"a", "", std::string(70, 'x'), "b", "?"}) {
    type(line + "\n");
    wait_for_prompt();
    EXPECT_EQ(screen.find("leaves none of 64") != std::string::npos, line.size() == 70) << screen;
  }
  EXPECT_THAT(screen, testing::ContainsRegex("conversation: a\\|.+\\|b\\|.+\\|\\?"));
  type("\x04");
  EXPECT_EQ(process.finish().exit_code, 0);
}

}  // namespace
}  // namespace weft::test
