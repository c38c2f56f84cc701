// The part of uses.hpp that needs models.
#include "families/family.hpp"
#include "fuzz.hpp"
#include "infer/model_search.hpp"
#include "infer/sentence_text.hpp"
#include "interop/export.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "tokenize/added_languages.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/language_tokens.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/special_tokens.hpp"
#include "tokenize/tokenizer_match.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

// As each kind of model spells English.
constexpr std::array kLanguages{"en", "en_XX", "eng_Latn"};

}  // namespace

void use(const TokenizerSpec& spec, std::string_view text) {
  const std::unique_ptr<Tokenizer> tokenizer = make_tokenizer(spec);
  use(*tokenizer, text);
  const Vocabulary vocabulary = model_vocabulary(spec, tokenizer->vocabulary());
  attempt([&] { document_start(spec, vocabulary); });
  attempt([&] { end_ids(spec, vocabulary); });
  attempt([&] { chat_templates_of(spec); });
  attempt([&] { require(suits_model(spec, spec), "a tokenizer suits itself"); });
  for (const char* language : kLanguages) {
    const auto read_a_sentence = [&] {
      const SentenceText sentences(spec, with_pieces_joined({.moses = true}, spec), language);
      const std::vector<int32_t> ids = sentences.read(text);
      require(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < vocabulary.size; }),
              "a sentence has only the model's ids");
      sentences.text(ids);
    };
    if (is_accepted(read_a_sentence) || !has_language_token(spec)) break;
  }
  if (!has_language_token(spec)) return;
  TokenizerSpec grown = spec;
  const int64_t size = add_languages(grown, "sme_Latn");
  require(size >= vocabulary.size, "a new language takes no id away");
  use(*make_tokenizer(grown), text);
}

void use(const ModelDescription& description) {
  const ModelSpec& model = description.model;
  const TokenizerSpec& target = description.tokenizers.target;
  attempt([&] { prompt_start(model, target); });
  attempt([&] { end_ids(target, model.decoder.vocabulary); });
  if (!model.encoder) return;
  is_accepted([&] { check_trainable(model, target); });
  for (const char* language : kLanguages) {
    const auto search = [&] { search_for_model({}, model, decoder_start(model), target, language); };
    if (is_accepted(search) || !has_language_token(target)) break;
  }
}

ModelDescription model_with(const std::string& arch, const TokenizerSpec& tokenizer, const Vocabulary& vocabulary) {
  ModelOptions options{arch};
  for (const std::string side : {"encoder-", "decoder-"}) {
    options.flags.insert(
        {{side + "layers", 1}, {side + "embed-dim", 4}, {side + "ffn-embed-dim", 4}, {side + "attention-heads", 2}});
  }
  options.flags.emplace("decoder-kv-heads", 2);
  const ModelSpec model = configure_model(options, vocabulary, 4);
  return {model, {tokenizer, model.encoder ? tokenizer : TokenizerSpec{}}, "xx", "en"};
}

void plan_exports(const ModelDescription& description) {
  is_accepted([&] { plan_fairseq_export(description); });
  is_accepted([&] { plan_hf_export(in_hf_family(description), DType::f32); });
}

}  // namespace weft::fuzz
