#include "tokenize/tokenizer_options.hpp"

#include <algorithm>

#include "core/file.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/gpt2_tokenizer.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/tokenizer_match.hpp"

namespace weft {
namespace {

// Models round their vocabularies up, as from 50,257 to 50,304.
constexpr int64_t kMostSpareIds = 1024;

TokenizerSpec without_dictionary(TokenizerSpec spec) {
  spec.files.erase(kDictionaryRole);
  return spec;
}

// A model's tokenizer carries further files, such as its config.json, which do not bear on ids.
bool made_of_same_files(const TokenizerSpec& a, const TokenizerSpec& b) {
  const auto same = [&](const char* role) {
    return a.files.contains(role) == b.files.contains(role) &&
           (!a.files.contains(role) || a.files.at(role) == b.files.at(role));
  };
  const auto roles = {kDictionaryRole,    kEncoderRole,  kMergesRole, kSentencePieceRole,
                      kTokenizerJsonRole, kEosTokenRole, kIdTableRole};
  return a.kind == b.kind && std::ranges::all_of(roles, same);
}

// Their counts may differ.
bool same_symbols(const Dictionary& a, const Dictionary& b) {
  if (a.vocabulary() != b.vocabulary()) return false;
  for (int32_t id = 0; id < a.vocabulary().size; ++id) {
    if (a.symbol_of(id) != b.symbol_of(id)) return false;
  }
  return true;
}

// Files of different formats may describe one vocabulary, so it is the tokens that are compared.
bool same_tokens(const Tokenizer& a, const Tokenizer& b) {
  if (a.vocabulary().size != b.vocabulary().size) return false;
  for (int32_t id = 0; id < a.vocabulary().size; ++id) {
    if (id == a.vocabulary().eos_id || id == b.vocabulary().eos_id) continue;
    if (a.decode({&id, 1}) != b.decode({&id, 1}) || a.symbols({&id, 1}) != b.symbols({&id, 1})) return false;
  }
  return true;
}

// A dictionary that was made from a tokenizer's output has few symbols that it cannot give.
void check_fits_dictionary(const TokenizerSpec& given, const Dictionary& dictionary) {
  const std::unique_ptr<Tokenizer> tokenizer = make_tokenizer(given);
  StringTable known;
  for (int32_t id = 0; id < tokenizer->vocabulary().size; ++id) known.insert(tokenizer->symbols({&id, 1}));
  int64_t symbols = 0;
  int64_t foreign = 0;
  std::string example;
  for (int32_t id = Dictionary::kUnknown + 1; id < dictionary.vocabulary().size; ++id) {
    const std::string_view symbol = dictionary.symbol_of(id);
    if (symbol.starts_with("madeupword")) continue;
    ++symbols;
    if (known.find(symbol) == StringTable::kAbsent && foreign++ == 0) example = symbol;
  }
  if (2 * foreign <= symbols) return;
  throw InputError(
      "--bpe {} does not fit the dictionary: it cannot give {} of the {} symbols, such as '{}'. Give the tokenizer "
      "that the data was made with, or leave out --bpe.",
      given.kind, foreign, symbols, example);
}

void check_fits_ids(const TokenizerSpec& given, const Vocabulary& vocabulary) {
  if (given.kind == "none") {
    throw InputError("--bpe none needs a dictionary, but these ids have none. Give the --bpe that made them.");
  }
  const Vocabulary own = make_tokenizer(given)->vocabulary();
  const int64_t spare = vocabulary.size - own.size;
  if (spare >= 0 && spare <= kMostSpareIds && own.eos_id == vocabulary.eos_id) return;
  throw InputError(
      "--bpe {} has {} ids and ends a text with {}, but the vocabulary here has {} and ends one with {}. Give the "
      "tokenizer that the data was made with.",
      given.kind, own.size, own.eos_id, vocabulary.size, vocabulary.eos_id);
}

}  // namespace

void check_tokenizer_options(const TokenizerOptions& options, bool learns_model) {
  const auto kinds = {"", "none", "bytes", "gpt2", "sentencepiece", "hf"};
  if (std::ranges::count(kinds, options.bpe) == 0) {
    throw InputError("--bpe {} is not known. Choose none, bytes, gpt2, sentencepiece or hf.", options.bpe);
  }
  const auto check = [&](const char* flag, const std::string& value, const char* kind, bool needed) {
    if (options.bpe == kind && needed && value.empty()) {
      throw InputError("--bpe {} needs {}. Weft downloads nothing.", kind, flag);
    }
    if (options.bpe != kind && !value.empty()) {
      throw InputError("{} needs --bpe {}. Add that, or leave it out.", flag, kind);
    }
  };
  check("--gpt2-encoder-json", options.gpt2_encoder_json, "gpt2", true);
  check("--gpt2-vocab-bpe", options.gpt2_vocab_bpe, "gpt2", true);
  check("--sentencepiece-model", options.sentencepiece_model, "sentencepiece", !learns_model);
  check("--tokenizer-json", options.tokenizer_json, "hf", !learns_model);
  check("--eos-token", options.eos_token, "hf", false);
}

TokenizerSpec read_tokenizer_files(const TokenizerOptions& options) {
  if (!options.tokenizer_json.empty()) return read_hf_tokenizer(options.tokenizer_json, options.eos_token);
  TokenizerSpec spec{.kind = options.bpe};
  if (!options.sentencepiece_model.empty()) {
    spec.files[kSentencePieceRole] = read_file(options.sentencepiece_model);
    make_sentencepiece(spec.files[kSentencePieceRole], options.sentencepiece_model);  // which checks it
  }
  if (options.bpe == "gpt2") {
    const std::string& encoder = spec.files[kEncoderRole] = read_text_file(options.gpt2_encoder_json);
    const std::string& merges = spec.files[kMergesRole] = read_text_file(options.gpt2_vocab_bpe);
    make_gpt2_tokenizer({options.gpt2_encoder_json, encoder}, {options.gpt2_vocab_bpe, merges});  // which checks them
  }
  return spec;
}

TokenizerSpec attach_tokenizer(const TokenizerSpec& stored, const Vocabulary& vocabulary,
                               const TokenizerOptions& options) {
  check_tokenizer_options(options);
  if (options.bpe.empty()) return stored;
  TokenizerSpec given = read_tokenizer_files(options);
  const bool suits = stored.files.contains(kDictionaryRole) || given.kind == "none" || suits_model(given, stored);
  const TokenizerSpec replaced = stored.kind == given.kind ? TokenizerSpec{} : only_own_files(stored);
  for (const auto& file : stored.files) {
    if (!replaced.files.contains(file.first)) given.files.insert(file);
  }
  if (stored.kind.empty()) {
    if (!suits) {
      throw InputError("--bpe {} is not the tokenizer that the model's own files describe. Give that one.", given.kind);
    }
    check_fits_ids(given, vocabulary);
    return given;
  }
  if (stored.files.contains(kDictionaryRole)) {
    if (stored.kind == "none" && given.kind != "none") check_fits_dictionary(given, dictionary_in(stored));
    given.files[kDictionaryRole] = stored.files.at(kDictionaryRole);
  }
  if (suits && same_ids(stored, given) && make_tokenizer(given)->vocabulary().eos_id == vocabulary.eos_id) return given;
  throw InputError(
      "--bpe {} is not the tokenizer that made these ids, a {} one that is stored with them. Leave it out.", given.kind,
      stored.kind);
}

bool same_ids(const TokenizerSpec& a, const TokenizerSpec& b) {
  if (a == b || (!a.kind.empty() && made_of_same_files(a, b))) return true;
  const bool has_dictionary = a.files.contains(kDictionaryRole);
  if (a.kind.empty() || b.kind.empty() || has_dictionary != b.files.contains(kDictionaryRole)) return false;
  if (has_dictionary && !same_symbols(dictionary_in(a), dictionary_in(b))) return false;
  if (a.kind == "none" || b.kind == "none") return has_dictionary;
  return same_tokens(*make_tokenizer(without_dictionary(a)), *make_tokenizer(without_dictionary(b)));
}

}  // namespace weft
