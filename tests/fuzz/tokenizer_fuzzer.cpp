// A text, and a tokenizer's files by name. With a file `kind` they are as a token file or a checkpoint stores them, and
// otherwise they are a Hugging Face folder, in which other .jinja files are additional chat templates.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/folder.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "fuzz.hpp"
#include "interop/description.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/language_tokens.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/sentence_frame.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

using Json = nlohmann::json;

constexpr const char* kText =
    "the  tHe's 1234\r\n\xC3\xA9 e\xCC\x81\xE3\x80\x82\xEF\xBC\xA1<|endoftext|><s> <l>a<w> <w></s> ";

std::string encoder_json() {
  std::string json = "{";
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    json += fmt::format(R"("\u{:04x}":{},)", visible ? byte : spare++, byte);
  }
  return json + R"("th":256,"the":257,"12":258,"<|endoftext|>":259})";
}

constexpr const char* kMerges = "#version: 0.2\nt h\nth e\n1 2\n";

constexpr const char* kSmallTokenizer = R"({"normalizer":{"type":"Sequence","normalizers":[]},
"added_tokens":[{"id":6,"content":"<s>","special":true},{"id":4,"content":"the","normalized":true}],
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},{"type":"ByteLevel"}]},
"model":{"ignore_merges":true,"vocab":{"t":0,"h":1,"e":2,"th":3,"the":4,"1":5},"merges":["t h",["th","e"]]}})";

std::vector<Files> folders() {
  const std::string model = source_file("tests/interop/pairs/m2m_100/sentencepiece.bpe.model");
  std::vector<Files> all{
      {{kTokenizerJsonRole, kSmallTokenizer},
       {"tokenizer_config.json", R"({"eos_token":{"content":"<s>"},"chat_template":[{"name":"a","template":"b"}],
"added_tokens_decoder":{"7":{"content":"<a>","lstrip":true,"special":true}},"extra_special_tokens":["<a>"]})"},
       {"config.json", R"({"model_type":"llama","eos_token_id":[6],"vocab_size":8})"}},
      {{"vocab.json", encoder_json()},
       {"merges.txt", kMerges},
       {"added_tokens.json", R"({"<a>":260})"},
       {"special_tokens_map.json", R"({"eos_token":"<|endoftext|>","additional_special_tokens":["<a>"]})"},
       {"tokenizer_config.json", R"({"tokenizer_class":"Qwen2Tokenizer","add_bos_token":true})"},
       {"generation_config.json", R"({"eos_token_id":[259,260]})"}},
      {{"tokenizer.model", model},
       {"tokenizer_config.json", R"({"add_bos_token":true,"legacy":false,"pad_token":"<l>"})"},
       {"chat_template.jinja", "{{ messages }}"},
       {"tool_use.jinja", "\xEF\xBB\xBF{{ tools }}\r\n"}},
      {{"sentencepiece.bpe.model", model}, {"config.json", R"({"model_type":"mbart","pad_token_id":1})"}}};
  for (const char* name : {"bart", "m2m_100", "marian", "marian_apart", "mbart", "nllb"}) {
    all.push_back(files_in(source_path("tests/interop/pairs") / name));
    all.back().erase("model.safetensors");
  }
  const Json steps = Json::parse(source_file("tests/tokenize/step_cases.json"));
  for (const Json& recorded : steps["cases"]) {
    Json json{{"model", steps["models"][recorded["base"].get<std::string>()]}};
    json.merge_patch(recorded["patch"]);
    all.push_back({{kTokenizerJsonRole, json.dump()}, {"tokenizer_config.json", R"({"eos_token":"</s>"})"}});
  }
  const Json recorded = Json::parse(source_file("tests/tokenize/hf_cases.json"));
  Json llama = recorded["tokenizer"];
  llama.merge_patch(recorded["patches"]["llama3"]);
  all.push_back({{kTokenizerJsonRole, llama.dump()}, {"config.json", R"({"eos_token_id":0})"}});
  return all;
}

Parts stored(TokenizerSpec spec) {
  spec.files["kind"] = spec.kind;
  return with_files({kText}, spec.files);
}

// As `weft prep --model` does, with --target-lang or else without.
TokenizerSpec read_folder(const Path& folder) {
  TokenizerSpec spec;
  const auto read_pair = [&] { spec = pair_tokenizer_for_data(folder, PairSide::target); };
  return is_accepted(read_pair) ? spec : tokenizer_for_data(folder, "");
}

void use_stored(Files files, const std::string& text) {
  const std::string kind = files.extract("kind").mapped();
  const TokenizerSpec spec{kind, files};
  check_stored_tokenizer(spec, "train.h5");
  Vocabulary vocabulary{300, 2, 1};
  attempt([&] {
    const std::unique_ptr<Tokenizer> tokenizer = make_tokenizer(spec);
    vocabulary = model_vocabulary(spec, tokenizer->vocabulary());
    const std::vector<int32_t> ids = use(*tokenizer, text);
    if (kind == "gpt2" && !files.contains(kDictionaryRole) &&
        std::ranges::count(ids, tokenizer->vocabulary().eos_id) == 0)
      require(tokenizer->decode(ids) == text, "GPT-2's tokenizer loses no byte");
    use(spec, text);
  });
  for (const char* arch : {"llama", "transformer"}) {
    const ModelDescription description = model_with(arch, spec, vocabulary);
    use(description);
    plan_exports(description);
  }
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/tokenize", "lib/infer/model_search.cpp"};
}

std::vector<Parts> seeds() {
  TokenizerSpec languages{"none", {{kDictionaryRole, "the 2\n1234 1\n"}}};
  const LanguageTokens tokens{"xx-en", {"en", "xx"}, "multilingual", "src", true};
  append_languages(languages, tokens);
  record_language_tokens(languages, tokens, PairSide::target);
  TokenizerSpec gpt2{"gpt2", {{kEncoderRole, encoder_json()}, {kMergesRole, kMerges}}};
  std::vector<Parts> all{stored({"bytes"}), stored(languages), stored(gpt2)};
  gpt2.files[kDictionaryRole] = "257 2\n32 1\n";
  all.push_back(stored(gpt2));
  for (int number = 0; const Files& files : folders()) {
    all.push_back(with_files({kText}, files));
    const Path folder = std::to_string(++number);
    write(folder, files);
    if (number <= 11) all.push_back(stored(read_folder(folder)));
  }
  return all;
}

void consume(const Parts& parts) {
  const Files files = files_in(std::span(parts).subspan(1));
  if (files.contains("kind")) return use_stored(files, parts[0]);
  write("model", files);
  for (const auto& [name, contents] : files) {
    const bool is_template = name.ends_with(".jinja");
    if (is_template && name != kChatTemplateRole) write(Path("model/additional_chat_templates") / name, contents);
    if (is_template || name == kTokenizerConfigRole)
      is_accepted([file = Path("model") / name] { read_chat_templates(file); });
  }
  is_accepted([] { read_chat_templates("model"); });
  is_accepted([] { read_hf_tokenizer("model/tokenizer.json"); });
  use(read_folder("model"), parts[0]);
}

}  // namespace weft::fuzz
