// How command lines and decks are read.

#include <random>

#include "app/flags/fairseq_flags.hpp"
#include "app/flags/spelling.hpp"
#include "app/flags/train_flags.hpp"
#include "core/text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// The flags of `weft train`, after it has read this line.
struct Parsed {
  explicit Parsed(const std::string& line) {
    train.declare(flags);
    fairseq.declare(flags, "train");
    flags.parse(words(line));
    fairseq.adapt(flags);
    train.check(flags);
  }

  TrainFlags train;
  FairseqFlags fairseq;
  Flags flags;
};

const std::string kLeast = "data --arch gpt2 --batch-size 2 ";

Flags::Values values_of(const std::string& line) {
  return Parsed(line).flags.values(Flags::Scope::host);
}

Words notes_of(const std::string& more) {
  return Parsed(kLeast + more).flags.notes();
}

std::string error_of(const std::string& more) {
  return input_error_of([&] { Parsed(kLeast + more); });
}

TEST(Flags, FairseqsSpellingsMeanTheSame) {
  const auto plain = values_of(
      "data --arch gpt2 --batch-size 8 --max-update 600000 --adam-betas 0.9,0.98 --stop-min-lr 1e-9 --fp16 --patience "
      "-1");
  for (const char* line :
       {"--arch=gpt2 --max-sentences=8 data --max-update=600_000 '--adam-betas=(0.9, 0.98)' --stop-min-lr=1e-09 --fp16",
        "-a gpt2 --batch_size 8 --max_update 6e5 --adam-betas (0.9,0.98) --stop_min_lr 0.000000001 "
        "--memory-efficient-fp16 data",
        "--amp data -a gpt2 --batch-size 8 --max-update 600000 --adam-betas '[0.9, 0.98]' --stop-min-lr 1e-9 "
        "--num-workers 4 "
        "--distributed-port 12345 --model-parallel-size 1 --decoder-layerdrop 0.0 --shorten-method none "
        "--left-pad-source False"}) {
    EXPECT_EQ(values_of(line), plain) << line;
  }
}

TEST(Flags, MinLrIsTheFloorOfCosineAndOtherwiseTheOldNameOfStopMinLr) {
  EXPECT_EQ(Parsed(kLeast + "--min-lr 1e-9 --lr-scheduler inverse_sqrt").train.options.stop_min_lr, 1e-9);
  EXPECT_EQ(Parsed(kLeast + "--min-lr 1e-9 --lr-scheduler cosine").train.options.stop_min_lr, -1);
  EXPECT_EQ(Parsed(kLeast + "--min-lr 1e-9 --lr-scheduler wsd").train.options.stop_min_lr, -1);
  EXPECT_THAT(notes_of("--min-lr 1e-9"), ElementsAre(HasSubstr("taken as --stop-min-lr")));
  const std::string wsd = "--min-lr 1e-9 --lr-scheduler wsd --max-update 9 --decay-updates ";
  EXPECT_THAT(notes_of(wsd + "3"), IsEmpty());
  EXPECT_THAT(notes_of(wsd + "0"), ElementsAre("--min-lr has no effect with --decay-updates 0"));
}

TEST(Flags, NeedlessFlagsAreNoted) {
  EXPECT_THAT(notes_of(""), IsEmpty());
  EXPECT_THAT(notes_of("--distributed-port 1 --save-async"),
              ElementsAre(HasSubstr("--distributed-port has no effect: MPI"), HasSubstr("--save-async")));
}

TEST(Flags, WhatWeftDoesNotDoIsRefusedWithTheNearestThing) {
  const std::map<std::string, std::string> nearest{
      {"--task masked_lm", "nearest is language_modeling"},
      {"--task multilingual_translation", "nearest is translation"},
      {"--arch fconv_wmt_en_de", "nearest is transformer."},
      {"--arch transformer_lm_wiki103", "is transformer_lm_big"},
      {"--criterion adaptive_loss", "cross_entropy never"},
      {"--optimizer nag", "nearest is adam"},
      {"--lr-scheduler tri_stage", "nearest is wsd"},
      {"--lr-scheduler triangular", "nearest is polynomial_decay"},
      {"--model-parallel-size 2", "--shard-size"},
      {"--offload-activations", "--checkpoint-activations"},
      {"--max-lr 1.0", "--lr"},
      {"--wandb-project mine", "--tensorboard-logdir"},
      {"--decoder-layerdrop 0.2", "--dropout"},
  };
  for (const auto& [flag, advice] : nearest)
    EXPECT_THAT(error_of(flag), AllOf(testing::StartsWith(flag + " is "), HasSubstr(advice)));
}

TEST(Flags, WhatWeftLacksOfTheMultilingualTaskIsRefusedByName) {
  for (const std::string flag :
       {"--source-dict d", "--target-dict d", "--fixed-dictionary d", "--load-alignments", "--truncate-source",
        "--lang-tok-replacing-bos-eos", "--enable-lang-ids", "--keep-inference-langtok", "--extra-data d",
        "--extra-lang-pairs p", "--langtoks t", "--langtoks-specs main,dae", "--sampling-weights w",
        "--sampling-weights-from-file w", "--virtual-epoch-size 9"})
    EXPECT_THAT(error_of(flag), AllOf(testing::StartsWith(words(flag).front()), HasSubstr("does not support")));
  EXPECT_EQ(error_of("--langtoks-specs main --enable-reservsed-directions-shared-datasets --upsample-primary 1"), "");
}

TEST(Flags, MisspellingsGetASuggestion) {
  const std::map<std::string, std::string> meant{{"--warmup 9", "--warmup-updates"},
                                                 {"--lr-schedular fixed", "--lr-scheduler"},
                                                 {"--max-sentence 2", "--max-sentences"},
                                                 {"--FP16", "--fp16"},
                                                 {"--num-worker 2", "--num-workers"},
                                                 {"--lr-scheduler inverse-sqrt", "inverse_sqrt"},
                                                 {"--arch transformer_lm_gtp", "transformer_lm_gpt"},
                                                 {"--imput a.deck", "--input"}};
  for (const auto& [typed, known] : meant) EXPECT_THAT(error_of(typed), HasSubstr("Did you mean " + known + "?"));
  EXPECT_THAT(error_of("--banana"), Not(HasSubstr("Did you mean")));
  EXPECT_EQ(nearest_word("trian", {"prep", "plan", "train"}), "train");
}

TEST(Flags, AnOptionalValueTakesTheNextWordUnlessThatIsAFlag) {
  const std::map<std::string, std::string> cases{
      {"", "unset"}, {"--cut", "@@ "}, {"--cut --on", "@@ "}, {"--cut x --on", "x"}, {"--on --cut=x", "x"}};
  for (const auto& [line, expected] : cases) {
    Flags flags;
    std::optional<std::string> cut;
    bool on = false;
    flags.add_optional("cut", cut, "@@ ", "");
    flags.add("on", on, "");
    flags.parse(words(line));
    EXPECT_EQ(cut.value_or("unset"), expected) << line;
    EXPECT_EQ(on, line.find("--on") != std::string::npos) << line;
  }
}

TEST(Flags, HelpIsShortAndLeadsToEverything) {
  const Parsed parsed(kLeast);
  const std::string overview = parsed.flags.help("");
  EXPECT_LT(std::ranges::count(overview, '\n'), 60);
  const std::string all = parsed.flags.help("all");
  for (const auto& [name, value] : parsed.flags.values(Flags::Scope::host)) {
    EXPECT_THAT(all, HasSubstr("--" + name));
    EXPECT_TRUE(name == "data" || overview.find("--" + name) != std::string::npos) << name;
  }
  EXPECT_THAT(parsed.flags.help("Optimizer"), AllOf(HasSubstr("Adam's epsilon"), Not(HasSubstr("--dropout"))));
  EXPECT_THAT(all, Not(HasSubstr("--distributed-port")));
  EXPECT_THAT(parsed.flags.help("fairseq"), HasSubstr("--distributed-port"));
}

class Decks : public testing::Test {
 protected:
  std::string saved(const std::string& text) const {
    write_file(dir_ / "mein läuf.deck", text);
    return fmt::format("--input '{}'", (dir_ / "mein läuf.deck").string());
  }

  TempDir dir_;
};

TEST_F(Decks, AnyWayOfSavingGivesTheSameValues) {
  const std::vector<std::pair<std::string, std::string>> settings{
      {"data", "mes données/c#1"},   {"arch", "gpt2"}, {"batch-size", "8"},
      {"adam-betas", "(0.9, 0.98)"}, {"bf16", "true"}, {"max-update", "19_000"}};
  const auto clean =
      values_of("'mes données/c#1' --arch gpt2 --batch-size 8 --adam-betas 0.9,0.98 --bf16 --max-update 19000");
  std::mt19937 random(1);
  const auto any = [&](const Words& choices) { return choices[random() % choices.size()]; };
  const Words spaces{"", " ", "\t", "  ", "\u00A0"};
  for (int trial = 0; trial < 100; ++trial) {
    std::string text;
    for (auto [name, value] : settings) {
      if (random() % 2 == 0) std::ranges::replace(name, '-', '_');
      if (random() % 2 == 0) name[0] += 'A' - 'a';
      if (!text.empty()) text += any({"\n", "\r\n", "\r", "\n\n", "\r\n \r\n", "\n# größer = 1\n"});
      const std::string quoted = any({value, '"' + value + '"', "'" + value + "'", "“" + value + "”"});
      text += fmt::format("{}{}{}{}{}={}{}{}", any({"", "\xEF\xBB\xBF"}), any(spaces), any({"", "--"}), name,
                          any(spaces), any(spaces), quoted, any({"", " ", " # it's a note", "\u00A0#"}));
    }
    EXPECT_EQ(values_of(saved(text + any({"", "\n", "\r\n\x1A"}))), clean) << text;
  }
}

TEST_F(Decks, WhatCannotBeReadIsNamedWithItsPlace) {
  EXPECT_THAT(error_of(saved("seed = 1\r\n\r\nsave-dir = donn\xE9\x65s\r\n")),
              HasSubstr("läuf.deck, line 3: byte 0xE9 is not UTF-8"));
  for (const std::string& text :
       {std::string("\xFF\xFEs\0", 4), std::string("\xFE\xFF\0s", 4), std::string("s\0e\0", 4)})
    EXPECT_THAT(error_of(saved(text)), AllOf(HasSubstr("läuf.deck"), HasSubstr("UTF-16")));
  EXPECT_THAT(error_of(saved("\nlr = 0,001")), HasSubstr("line 2: --lr 0,001 has a decimal comma"));
  EXPECT_THAT(error_of(saved("seed:1")), HasSubstr("line 1: expected `name = value`"));
  EXPECT_THAT(notes_of(saved("seed = 1\nseed = 2")), Contains(HasSubstr("line 2: seed is set again")));
}

}  // namespace
}  // namespace weft::test
