// The expected values are those of sacreBLEU and sacremoses.

#include "infer/bleu.hpp"

#include <gmock/gmock.h>

#include "core/text.hpp"
#include "infer/chrf.hpp"
#include "infer/sentence_text.hpp"

namespace weft {
namespace {

TEST(Bleu, SplitsWordsAsMteval13a) {
  const auto split_up = [](const char* text) { return join(words_13a(text), " "); };
  EXPECT_EQ(split_up("It costs $3,400.50, i.e. 10-12% (or more)..."),
            "It costs $ 3,400.50 , i . e . 10 - 12 % ( or more ) . . .");
  EXPECT_EQ(split_up("a.,b 1.,2 ,.5 x-1 2-y don't &amp;lt; <skipped>ä.ö 5."),
            "a . , b 1 . , 2 , .5 x-1 2 - y don't < ä . ö 5 .");
  EXPECT_EQ(split_up("«Hyvää päivää», hän sanoi; A/B [x]_y"), "«Hyvää päivää» , hän sanoi ; A / B [ x ] _ y");
}

TEST(Bleu, SplitsWordsAsSacreBleusOtherTokenizers) {
  const auto cut = [](const char* name, const char* text) { return join(find_bleu_tokenizer(name).words(text), " "); };
  EXPECT_EQ(cut("zh", " 他说：“GPT-2有1.5B个参数—真的…”&amp;𠀀𠀁, 共3.\u3000"),
            "他 说 ： “ GPT-2 有 1.5B 个 参 数 — 真 的 … ” & amp ; 𠀀𠀁 , 共 3.");
  EXPECT_EQ(cut("zh", ".5个ひらがな😀x"), ".5 个 ひらがな😀x");
  EXPECT_EQ(cut("intl", "«Hyvää», 3,5 € ja 1.000$—ok?! 2024. "), "« Hyvää » , 3,5 € ja 1.000 $ — ok ? ! 2024.");
  EXPECT_EQ(cut("intl", "¿a½.b ٣,٤ don't"), "¿ a½ . b ٣,٤ don ' t");
  EXPECT_EQ(cut("char", "日本語 の\u3000ab."), "日 本 語 の a b .");
  EXPECT_EQ(cut("none", " a,b\u00A0c. "), "a,b c.");
}

TEST(Bleu, ChoosesItsTokenizerByTheTargetLanguage) {
  const auto name_for = [](const char* language) { return find_bleu_tokenizer(bleu_tokenizer_for(language)).name; };
  for (const char* language : {"zh", "zh_CN", "ZH-Hant", "zho_Hans"}) EXPECT_STREQ(name_for(language), "zh");
  for (const char* language : {"ja", "ja_XX", "ko", "kor_Hang"}) EXPECT_STREQ(name_for(language), "char");
  for (const char* language : {"", "de", "jav", "kok"}) EXPECT_STREQ(name_for(language), "13a");
}

TEST(Chrf, ScoresACorpus) {
  Chrf chrf;
  EXPECT_EQ(chrf.score(), 0);
  chrf.add("Hän on hyvä ystävä.", "Hän on  hyvä ystäväni.");
  chrf.add("Kyllä, totta kai", "Joo");
  chrf.add("", "Ei mitään");
  chrf.add("猫吃小鸟。", "猫看小鸟。");
  EXPECT_NEAR(chrf.score(), 59.31856410636549, 1e-9);
}

TEST(Chrf, AveragesOnlyOverOrdersThatBothSidesHave) {
  Chrf chrf;
  chrf.add("a bc", "abdabc");
  EXPECT_NEAR(chrf.score(), 43.72623574144487, 1e-9);
}

TEST(Bleu, ScoresACorpus) {
  Bleu bleu;
  bleu.add(words_13a("The cat sat on the mat."), words_13a("The cat is sitting on the mat."));
  bleu.add(words_13a("A dog, in 1999-2000, barked twice"), words_13a("In 1999-2000, a dog barked."));
  bleu.add({}, words_13a("Nothing here"));
  bleu.add(words_13a("no no no no"), words_13a("no way no"));
  EXPECT_NEAR(bleu.score(Bleu::Style::sacrebleu), 31.239728427415304, 1e-9);
  EXPECT_EQ(bleu.line(Bleu::Style::sacrebleu),
            "BLEU = 31.24 66.7/38.9/26.7/16.7 (BP = 0.953 ratio = 0.955 hyp_len = 21 ref_len = 22)");
}

TEST(Bleu, OnlySacreBleuSmooths) {
  Bleu bleu;
  EXPECT_EQ(bleu.score(Bleu::Style::sacrebleu), 0);
  bleu.add(plain_words("a b c d e f"), plain_words("a b x d y f g"));
  EXPECT_NEAR(bleu.score(Bleu::Style::sacrebleu), 16.341219448835542, 1e-9);
  EXPECT_EQ(bleu.score(Bleu::Style::fairseq), 0);
}

TEST(SentenceText, UndoesMoses) {
  EXPECT_EQ(moses_detokenize("&quot; It &apos;s the boys &apos; ball , &quot; he said ( twice ) ."),
            "\"It's the boys' ball,\" he said (twice).");
  EXPECT_EQ(moses_detokenize("a well @-@ known price : $ 5 &amp; 10 % !"), "a well-known price: $5 & 10%!");
  EXPECT_EQ(moses_detokenize("„ Hallo “ , sagt &apos; er &apos; ?"), "„Hallo“, sagt 'er'?");
  EXPECT_EQ(moses_detokenize("你 好 world"), "你好 world");
}

TEST(SentenceText, JoinsPieces) {
  const TokenizerSpec spec{"none", {{kDictionaryRole, "un@@ 1\ndo 1\n▁re 1\n"}}};
  const std::vector<int32_t> ids{4, 5, 3, 6, 5};
  EXPECT_EQ(SentenceText(spec, {}).text(ids), "un@@ do <unk> ▁re do");
  EXPECT_EQ(SentenceText(spec, {"subword_nmt"}).text(ids, "?"), "undo ? ▁re do");
  EXPECT_EQ(SentenceText(spec, {"sentencepiece"}).text(ids), "un@@do<unk> redo");
  EXPECT_EQ(SentenceText(spec, {"subword_nmt", true}).text_of_raw("un@@  seen ! "), "unseen!");
}

}  // namespace
}  // namespace weft
