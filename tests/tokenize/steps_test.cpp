#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/learn_bpe.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/pattern.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/sentencepiece_export.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;
using Ids = std::vector<int32_t>;
using test::input_error_of;
using test::write_file;
using testing::ElementsAre;
using testing::HasSubstr;

Ids encode(Tokenizer& tokenizer, std::string_view text) {
  Ids ids;
  tokenizer.encode(text, ids);
  return ids;
}

// record_steps.py recorded the cases from the tokenizers library.
class Steps : public testing::Test {
 protected:
  std::unique_ptr<Tokenizer> make(const std::string& name, const Json& changes = Json::object()) const {
    const Json& recorded = file_["cases"][name];
    Json json{{"model", file_["models"][recorded["base"].get<std::string>()]}};
    json.merge_patch(recorded["patch"]);
    json.merge_patch(changes);
    return make_hf_tokenizer(json.dump(), "</s>", "tokenizer.json");
  }

  const Json file_ = Json::parse(read_file(test::source_dir() / "tests/tokenize/step_cases.json"));
};

TEST_F(Steps, GiveTheLibrarysIdsAndText) {
  ASSERT_EQ(file_["cases"].size(), 18);
  const std::vector<std::string> texts = file_["texts"];
  for (const auto& entry : file_["cases"].items()) {
    const auto tokenizer = make(entry.key());
    Ids joined;
    for (size_t number = 0; number < texts.size(); ++number) {
      EXPECT_EQ(encode(*tokenizer, texts[number]), entry.value()["ids"][number].get<Ids>()) << entry.key() << number;
      if (number >= 3) tokenizer->encode(texts[number], joined);
    }
    EXPECT_EQ(tokenizer->decode(joined), entry.value()["decoded"].get<std::string>()) << entry.key();
  }
}

TEST_F(Steps, BadTablesAreRefused) {
  const Json doubling{{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  const auto table = [](const char* base64) {
    return Json{{"normalizer", {{"type", "Precompiled"}, {"precompiled_charsmap", base64}}}};
  };
  const std::vector<std::pair<Json, const char*>> refusals{
      {table("no Base64"), "needs Base64"},
      {table("/////w=="), "needs a whole table"},
      {table("CAAAAACAAQBh/f8A"), "precompiled_charsmap is damaged"},  // the entry for 'a' lies outside it
      {{{"normalizer", {{"normalizers", std::vector(60, doubling)}}}}, "many times as long"},
      {{{"normalizer", {{"normalizers", std::vector(65, doubling)}}}}, "at most 64 steps"},
      {{{"model", {{"unk_id", 1000}}}}, "model.unk_id is 1000"},
      {Json::parse(R"({"model": {"vocab": [["a", 0], ["a", -1]]}})"), "model.vocab[1] is"},
      {Json::parse(R"({"model": {"vocab": [["a", "b"]]}})"), "model.vocab[0] is"}};
  for (const auto& refusal : refusals) {
    EXPECT_THAT(input_error_of([&] { encode(*make("mbart", refusal.first), "a"); }), HasSubstr(refusal.second));
  }
}

TEST(Patterns, ThatWouldBeMisreadAreRefused) {
  for (const char* source :
       {R"(\h)", R"(\b)", R"((a)\1)", "[a&&b]", "[[:alpha:]]", "a{1,3}+", "a{,3}", "(?m:.)", "("}) {
    EXPECT_THAT(input_error_of([&] { Pattern::regex(source, "key"); }), testing::StartsWith("key ")) << source;
  }
}

TEST(Patterns, MayBacktrackOverLongRunsButNotForEver) {
  Pattern spaces = Pattern::regex(R"(\s*[\r\n]+|(?:\s|b)+(?!\S))", "key");
  const auto matches = spaces.find_all(std::string(100'000, ' ') + "a");
  ASSERT_EQ(matches.size(), 1);
  EXPECT_EQ(matches[0].end, 99'999);
  Pattern endless = Pattern::regex("(a|aa)+$", "key");
  EXPECT_THAT(input_error_of([&] { endless.find_all(std::string(200, 'a') + "!"); }), HasSubstr("too much time"));
  EXPECT_THAT(input_error_of([&] { spaces.find_all("\xF0"); }), HasSubstr("not UTF-8"));
}

TEST(LearntBpe, MergesTheCommonestPairFirst) {
  const std::string text = "aaaa aab<|e|>\n\nab ab cd\n";
  const std::string learnt = learn_byte_level_bpe(text, true, 1000, "<|e|>");
  // Of equally common pairs, that with the lowest ids goes first.
  EXPECT_EQ(Json::parse(learnt)["model"]["merges"],
            Json({"a a", "a b", "Ġ c", "Ġ aa", "Ġ ab", "aa aa", "Ġc d", "Ġaa b"}));
  const auto tokenizer = make_hf_tokenizer(learn_byte_level_bpe(text, true, 259, "<|e|>"), "<|e|>", "");
  EXPECT_EQ(tokenizer->vocabulary(), (Vocabulary{259, 0}));
  EXPECT_THAT(encode(*tokenizer, "aaab<|e|>ö"), ElementsAre(257, 258, 0, 0xC3 + 1, 0xB6 + 1));
}

class PieceTables : public testing::Test {
 protected:
  // The pieces between spaces.
  static std::string cut(const std::string& model, std::string_view text) {
    const auto tokenizer = make_sentencepiece(model, "");
    return tokenizer->symbols(encode(*tokenizer, text));
  }

  // Each piece once, in the order of their bytes.
  static Json vocab_of(const std::vector<std::string>& models) {
    Json ids{{">>fin<<", 0}};
    for (const std::string& model : models) {
      for (const std::string& piece : sentencepiece_pieces(model, "")) ids[piece] = 0;
    }
    int next = 0;
    for (Json& id : ids) id = next++;
    return ids;
  }

  static TokenizerSpec with_dictionary(const std::string& model) {
    std::string words;
    for (const std::string& piece : sentencepiece_pieces(model, "")) {
      if (!piece.starts_with('<')) words.insert(0, piece + " 1\n");
    }
    return {"sentencepiece", {{kSentencePieceRole, model}, {kDictionaryRole, words}}};
  }

  const std::string english_ = learn_sentencepiece("the ferry leaves at nine\nthe gate is there\n", 30);
  const std::string finnish_ = learn_sentencepiece("lautta lähtee yhdeksältä\nportti on tuolla\n", 30);
  test::TempDir dir_;
};

TEST_F(PieceTables, MarianHasAModelForEachSide) {
  const Json vocab = vocab_of({english_, finnish_});
  write_file(dir_ / "source.spm", english_);
  write_file(dir_ / "vocab.json", vocab.dump());
  EXPECT_THAT(input_error_of([&] { side_tokenizer(dir_.path(), true); }), HasSubstr("target.spm is missing"));
  write_file(dir_ / "target.spm", finnish_);
  const TokenizerSpec spec = side_tokenizer(dir_.path(), false).spec;
  const auto source = make_tokenizer(spec);
  const auto target = make_tokenizer(side_tokenizer(dir_.path(), true).spec);
  EXPECT_EQ(source->symbols(encode(*source, ">>fin<< the gate")), ">>fin<< " + cut(english_, "the gate"));
  EXPECT_EQ(target->symbols(encode(*target, "lautta on")), cut(finnish_, "lautta on"));
  EXPECT_EQ(target->decode(encode(*target, "lautta  on</s>portti")), "lautta on\nportti");
  // Only the other side's model has the first, but the table is shared.
  EXPECT_EQ(encode(*source, "ä").back(), vocab["ä"].get<int>());
  EXPECT_EQ(encode(*source, "字").back(), vocab["<unk>"].get<int>());
  EXPECT_EQ(find_token(spec, "</s>"), vocab["</s>"].get<int>());
  EXPECT_EQ(find_token(spec, "</t>"), std::nullopt);

  write_file(dir_ / "vocab.json", R"({"<unk>": 0, "</s>": 2000000000})");
  EXPECT_THAT(input_error_of([&] { side_tokenizer(dir_.path(), true); }), HasSubstr("vocab.json: the id of '</s>'"));
}

TEST_F(PieceTables, LanguagesFollowThePieces) {
  // fairseq's models have three special symbols, so the fourth of this one becomes an ordinary piece's place.
  std::string model = english_;
  model.replace(model.find("<unk>"), 5, "<unq>");
  write_file(dir_ / "sentencepiece.bpe.model", model);
  const auto ids_of = [&](const std::string& kind, const char* text) {
    write_file(dir_ / "tokenizer_config.json", Json{{"tokenizer_class", kind}}.dump());
    return encode(*make_tokenizer(side_tokenizer(dir_.path(), false).spec), text);
  };
  Ids shifted = encode(*make_sentencepiece(english_, ""), "the gate");
  for (int32_t& id : shifted) ++id;
  EXPECT_EQ(ids_of("MBartTokenizer", "the gate"), shifted);
  EXPECT_THAT(ids_of("MBartTokenizer", "<s></s>ar_AR en_XX<mask>"), ElementsAre(0, 2, 31, 34, 56));
  EXPECT_THAT(ids_of("MBart50Tokenizer", "af_ZA<mask>"), ElementsAre(56, 83));
  EXPECT_THAT(ids_of("NllbTokenizer", "eng_Latn<mask>"), ElementsAre(77, 233));
  EXPECT_THAT(input_error_of([&] { ids_of("XLMRobertaTokenizer", ""); }), HasSubstr("tokenizer_class is"));
  write_file(dir_ / "vocab.json", vocab_of({english_}).dump());
  EXPECT_THAT(ids_of("M2M100Tokenizer", "__af____zu__"), ElementsAre(31, 130));
}

TEST_F(PieceTables, AFoldersModelGivesTheLibrarysIdsWordByWord) {
  write_file(dir_ / "tokenizer.model", english_);
  const auto tokenizer = make_tokenizer(side_tokenizer(dir_.path(), false).spec);
  for (const char* text : {"the the  gate, ä 字 字\u00A0 is\t there  ", "gate the"}) {
    EXPECT_EQ(encode(*tokenizer, text), encode(*make_sentencepiece(english_, ""), text));
  }
  EXPECT_FALSE(is_unigram_model(english_, ""));
}

TEST_F(PieceTables, ExportsHaveTheSameIds) {
  const std::string text = "  the  ferry ｇate 字字 is\u00A0there ";
  for (const TokenizerSpec& spec :
       {TokenizerSpec{"sentencepiece", {{kSentencePieceRole, english_}}}, with_dictionary(english_)}) {
    const TokenizerJson json = sentencepiece_as_tokenizer_json(spec);
    const auto exported = make_hf_tokenizer(json.text, json.eos_token, "");
    EXPECT_EQ(encode(*exported, text), encode(*make_tokenizer(spec), text));
    EXPECT_EQ(exported->decode(encode(*exported, "the gate")), "the gate");
  }
  // Marks that compose, marks on characters that the table replaces, and marks that only NFC would compose or reorder.
  for (const char* marks : {"e\u0323\u0302 \u1112\u1161\u11AB", "\u2122\uFE0F \uFF76\uFF9E \uFF21\u0301",
                            "\u00EA\u0301 \u0645\u0651\u064E e\u0301\u0323"}) {
    const TokenizerSpec spec{"sentencepiece", {{kSentencePieceRole, learn_sentencepiece(marks, 12)}}};
    EXPECT_EQ(encode(*make_hf_tokenizer(sentencepiece_as_tokenizer_json(spec).text, "</s>", ""), marks),
              encode(*make_tokenizer(spec), marks));
  }

  TokenizerSpec pruned = with_dictionary(english_);
  pruned.files[kDictionaryRole] = "e 1\n";
  EXPECT_THAT(input_error_of([&] { sentencepiece_as_tokenizer_json(pruned); }), HasSubstr("lacks the piece"));

  for (const auto& [name, bytes] : marian_tokenizer_files(with_dictionary(english_), with_dictionary(finnish_), 8)) {
    write_file(dir_ / name, bytes);
  }
  for (const bool is_target : {false, true}) {
    EXPECT_EQ(encode(*make_tokenizer(side_tokenizer(dir_.path(), is_target).spec), text),
              encode(*make_tokenizer(with_dictionary(is_target ? finnish_ : english_)), text));
  }
}

}  // namespace
}  // namespace weft
