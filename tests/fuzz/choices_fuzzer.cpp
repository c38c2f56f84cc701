// A file of multiple-choice items, up to their micro-batches.
#include "fuzz.hpp"
#include "interop/description.hpp"
#include "run/choice_set.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

constexpr int64_t kPositions = 24;

ModelDescription model_for(const TokenizerSpec& spec) {
  return model_with("llama", spec, make_tokenizer(spec)->vocabulary());
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/run/choice_file.cpp"};
}

std::vector<Parts> seeds() {
  return {{R"({"context": "a long context, which loses its beginning: the ", "choices": ["a", " b"], "answer": 1.0}

{"context": "", "choices": ["the \u00e9"], "answer": 0, "target_delimiter": "\n", "id": 7})"},
          {"\xEF\xBB\xBF{\"context\": \"a\", \"choices\": [\"b\", \"a b\"], \"answer\": 0}\r\n"}};
}

void consume(const Parts& parts) {
  static const std::array models{model_for({"bytes"}), model_for({"none", {{kDictionaryRole, "a 2\nb 1\n"}}}),
                                 model_for({"hf",
                                            {{kEosTokenRole, "<s>"},
                                             {"start_ids", "4"},
                                             {kTokenizerJsonRole, R"({"added_tokens":[{"id":4,"content":"<s>"}],
"model":{"unk_token":"?","vocab":{"?":0,"t":1,"h":2,"th":3},"merges":["t h"]}})"}}})};
  write("items.jsonl", parts[0]);
  ChoiceSet set("items.jsonl");
  int64_t choices = 0;
  for (const ChoiceItem& item : set.items()) {
    require(item.answer >= 0 && item.answer < std::ssize(item.choices), "the answer is one of the choices");
    choices += std::ssize(item.choices);
  }
  for (const ModelDescription& description : models) {
    attempt([&] {
      set.encode(description.model, description.tokenizers.target, kPositions);
      set.pack({2 * kPositions, 3, kPositions});
      require(set.choices() == choices && set.limits().length <= kPositions, "each choice is a sequence that fits");
      use(set, description.model.decoder.vocabulary);
      MicroBatch batch;
      set.load(batch, 1, set.size() - 1);
      for (const int32_t end : std::span(batch.offsets).subspan(1))
        require(batch.loss_weights.at(end - 1) == 1, "each choice has a token to score");
    });
  }
}

}  // namespace weft::fuzz
