// A fairseq dictionary, and a text to encode with it.
#include "fuzz.hpp"
#include "tokenize/dictionary.hpp"
#include "uses.hpp"

namespace weft::fuzz {

std::vector<Path> sources() {
  return {"lib/tokenize/dictionary.cpp"};
}

std::vector<Parts> seeds() {
  return {{"the 10\ncat 3\n, 2\nmadeupword0000 0\n", "the cat, the dog"},
          {"\xEF\xBB\xBF"
           "97 5\r\n98 -1\r\n<unk> 1 #fairseq:overwrite\r\n\xC3\xA9 t 7\r\n\r\n",
           "ab \xC3\xA9"}};
}

void consume(const Parts& parts) {
  const Dictionary dictionary = Dictionary::parse(parts[0], "dict.txt");
  for (const char* kind : {"none", "bytes"}) use(*make_tokenizer({kind, {{kDictionaryRole, parts[0]}}}), parts[1]);

  // Token files and checkpoints store the text as Weft writes it.
  std::string again = "refused";
  attempt([&] { again = Dictionary::parse(dictionary.text(), "dict.txt").text(); });
  require(again == dictionary.text(), "a dictionary is read as it was written");
}

}  // namespace weft::fuzz
