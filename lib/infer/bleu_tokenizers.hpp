#pragma once

#include <string>
#include <string_view>
#include <vector>

// The ways in which sacreBLEU cuts a line into the words that BLEU counts.
namespace weft {

struct BleuTokenizer {
  const char* name;  // sacreBLEU's
  std::vector<std::string> (*words)(std::string_view line);
};

// The values of --sacrebleu-tokenizer.
std::vector<std::string> bleu_tokenizer_names();

// The name of the one that sacreBLEU takes for a target language, which may be spelt like zh, zh_CN or zho_Hans.
std::string bleu_tokenizer_for(const std::string& language);

// Those that need MeCab and its dictionaries give the one named char.
BleuTokenizer find_bleu_tokenizer(const std::string& name);

// The words of mteval-v13a, which is how sacreBLEU splits text by default.
std::vector<std::string> words_13a(std::string_view line);

// Split at white space alone.
std::vector<std::string> plain_words(std::string_view line);

}  // namespace weft
