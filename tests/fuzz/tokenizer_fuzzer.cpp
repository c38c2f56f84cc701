// A text, and either encoder.json with vocab.bpe, or tokenizer.json with tokenizer_config.json.
#include <algorithm>

#include "fuzz.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr const char* kText = "the  tHe's 1234\r\n\xC3\xA9\xE3\x80\x82<|endoftext|><s> ";

std::string encoder_json() {
  std::string json = "{";
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    json += fmt::format(R"("\u{:04x}":{},)", visible ? byte : spare++, byte);
  }
  return json + R"("th":256,"the":257,"12":258,"<|endoftext|>":259})";
}

constexpr const char* kSmallTokenizer = R"({"normalizer":{"type":"Sequence","normalizers":[]},
"added_tokens":[{"id":6,"content":"<s>","special":true},{"id":4,"content":"the","normalized":true}],
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},{"type":"ByteLevel"}]},
"model":{"ignore_merges":true,"vocab":{"t":0,"h":1,"e":2,"th":3,"the":4,"1":5},"merges":["t h",["th","e"]]}})";

}  // namespace

std::vector<Parts> seeds() {
  const Path llama = "tests/interop/hf/llama";
  return {{kText, encoder_json(), "#version: 0.2\nt h\nth e\n1 2\n"},
          {kText, "", "", kSmallTokenizer, R"({"eos_token_id":[6]})"},
          {kText, "", "", source_file(llama / "tokenizer.json"), source_file(llama / "tokenizer_config.json")}};
}

void consume(const Parts& parts) {
  const std::string& text = parts[0];
  if (!parts[1].empty()) {
    const auto tokenizer = make_tokenizer({"gpt2", {{kEncoderRole, parts[1]}, {kMergesRole, parts[2]}}});
    const std::vector<int32_t> ids = use(*tokenizer, text);
    const bool ends_early = std::ranges::count(ids, tokenizer->vocabulary().eos_id) > 0;
    return require(ends_early || tokenizer->decode(ids) == text, "GPT-2's tokenizer loses no byte");
  }
  write("tokenizer.json", parts[3]);
  if (!parts[4].empty()) write("tokenizer_config.json", parts[4]);
  use(*make_tokenizer(read_hf_tokenizer("tokenizer.json")), text);
}

}  // namespace weft::fuzz
