// `weft prep` at the end of a shell's pipes.

#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Pipes : public ProgramTest {
 protected:
  void SetUp() override { write_file(dir_ / "text", sample_text(4000, 1)); }

  // In the script, "$@" is `weft prep --destdir FOLDER`.
  Outcome shell(const std::string& script, const std::string& folder, const std::string& layout = "1") const {
    Words command{"bash", "-c", script, "-"};
    for (const std::string& word : weft_command("prep --destdir " + folder, layout)) command.push_back(word);
    return Process(command, launch()).finish();
  }

  std::string prepared(const std::string& script, const std::string& layout = "1") {
    std::filesystem::remove_all(dir_ / "data");
    const Outcome outcome = shell(script, "data", layout);
    EXPECT_EQ(outcome.exit_code, 0) << script << outcome.all();
    return read_file(dir_ / "data/train.h5");
  }

  std::string refusal(const std::string& script) const {
    const Outcome outcome = shell(script, "refused");
    EXPECT_EQ(outcome.exit_code, 2) << script;
    EXPECT_FALSE(std::filesystem::exists(dir_ / "refused"));
    return outcome.errors;
  }
};

// A dictionary takes a pass of its own.
TEST_F(Pipes, GiveWhatTheFileGives) {
  const std::string expected = prepared(R"("$@" --trainpref text)");
  for (const char* layout : {"1", "2"}) {
    for (const char* script :
         {R"(cat text | "$@" --trainpref - --validpref /dev/stdin)",
          R"("$@" --trainpref /dev/stdin --validpref text < text)",
          R"("$@" --trainpref <(head -n 9 text),<(tail -n +10 text) --validpref <(echo a))",
          R"(rm -f p.gz; mkfifo p.gz; gzip < text > p.gz & "$@" --trainpref p.gz --validpref text)"}) {
      EXPECT_TRUE(prepared(script, layout) == expected) << script << " on " << layout;
      EXPECT_THAT(files_in("data"), ElementsAre("dict.txt", "train.h5", "valid.h5"));
    }
  }
}

TEST_F(Pipes, OneProgramMayWriteBothLanguages) {
  const std::string flags = R"("$@" -s en -t fi --bpe hf --vocab-size 270 --trainpref )";
  EXPECT_TRUE(prepared("mkfifo p.en p.fi; cat text text | tee p.fi > p.en & " + flags + "p") ==
              prepared("cat text text | tee f.fi > f.en; " + flags + "f"));
}

TEST_F(Pipes, ASlowWriterIsNoStuckRank) {
  EXPECT_TRUE(prepared(R"((sleep 5; cat text) | "$@" --trainpref - --heartbeat-timeout 3)") ==
              prepared(R"("$@" --trainpref text)"));
}

TEST_F(Pipes, RefusalsNameThePipe) {
  EXPECT_THAT(refusal(R"(printf 'a\ncaf\xE9\n' | "$@" --trainpref -)"), HasSubstr("/dev/stdin, line 2: byte 0xE9"));
  EXPECT_THAT(refusal(R"(true | "$@" --trainpref -)"), HasSubstr("standard input holds no text"));
  EXPECT_THAT(refusal(R"(echo '{"text": "a"}' | "$@" --trainpref -)"), HasSubstr("Give --documents jsonl"));
  EXPECT_THAT(refusal(R"(echo a | "$@" --trainpref - -s en)"), HasSubstr("mkfifo"));
  EXPECT_THAT(refusal(R"("$@" --trainpref /dev/fd/7 7<&-)"), HasSubstr("/dev/fd/7 did not reach rank 0"));
  EXPECT_THAT(refusal(R"(mkdir f; mkfifo f/p; "$@" --trainpref f)"), HasSubstr("f/p is a pipe"));
}

}  // namespace
}  // namespace weft::test
