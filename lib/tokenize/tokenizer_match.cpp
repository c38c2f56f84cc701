#include "tokenize/tokenizer_match.hpp"

#include <algorithm>

#include "tokenize/hf_description.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {
namespace {

bool same_file(const TokenizerSpec& a, const TokenizerSpec& b, const char* role) {
  return a.files.contains(role) && b.files.contains(role) && a.files.at(role) == b.files.at(role);
}

// Tokenizers with the same vocabulary may still split text differently. Encoding the vocabulary's own words tests their
// merges. Special tokens are left out, since only some kinds recognise them.
bool cut_text_alike(Tokenizer& a, Tokenizer& b) {
  std::string text = "It's 1234567 o'clock,  DON'T\tsay so!\n\n   Naïve ½ ﬁ 東京。 ";
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '<' && letter != '['; };
  for (int32_t id = 0; id < a.vocabulary().size; ++id) {
    const std::string word = a.decode({&id, 1});
    if (std::ranges::all_of(word, is_plain)) text.append(word).append(id % 2 == 0 ? "" : " ");
  }
  std::vector<int32_t> first;
  std::vector<int32_t> second;
  a.encode(text, first);
  b.encode(text, second);
  return first == second;
}

bool has_listed_symbols(const TokenizerSpec& data, const TokenizerSpec& model) {
  std::map<int64_t, std::string> listed;
  if (model.files.contains(kTokenizerJsonRole)) {
    listed = list_hf_tokenizer(model.files.at(kTokenizerJsonRole), "the model's tokenizer.json").symbols;
  } else {
    for (std::string& piece : sentencepiece_pieces(model.files.at(kSentencePieceRole), "the model's tokenizer.model")) {
      listed.emplace(std::ssize(listed), std::move(piece));
    }
  }
  const std::unique_ptr<Tokenizer> tokenizer = make_tokenizer(data);
  for (int32_t id = 0; id < tokenizer->vocabulary().size; ++id) {
    const std::string symbol = tokenizer->symbols({&id, 1});
    if (!symbol.empty() && symbol != listed[id]) return false;
  }
  return true;
}

// Data that a tokenizer.json made suits such a model only if it is that very file, and its settings allow it.
bool suits_files(const TokenizerSpec& data, const TokenizerSpec& model) {
  if (model.files.contains(kHfMergesFile)) return false;  // Weft does not know how its class cuts text
  if (!model.files.contains(kTokenizerJsonRole) && !model.files.contains(kSentencePieceRole)) return true;
  if (data.kind == "hf") {
    if (!same_file(data, model, kTokenizerJsonRole)) return false;
    check_hf_settings(hf_settings_of(model),
                      describe_hf_tokenizer(data.files.at(kTokenizerJsonRole), "tokenizer.json"));
    return true;
  }
  if (!has_listed_symbols(data, model)) return false;
  if (data.kind == "sentencepiece") hf_settings_of(model).check(true);
  return true;
}

}  // namespace

TokenizerSpec only_own_files(const TokenizerSpec& spec) {
  TokenizerSpec own{spec.kind};
  const auto take = [&](const char* kind, const char* role) {
    if (spec.kind == kind && spec.files.contains(role)) own.files[role] = spec.files.at(role);
  };
  take(spec.kind.c_str(), kDictionaryRole);
  take("gpt2", kEncoderRole);
  take("gpt2", kMergesRole);
  take("sentencepiece", kSentencePieceRole);
  take(kPieceTableKind, kSentencePieceRole);
  take(kPieceTableKind, kIdTableRole);
  take("hf", kTokenizerJsonRole);
  take("hf", kEosTokenRole);
  return own;
}

bool suits_model(const TokenizerSpec& data, const TokenizerSpec& model) {
  if (data.kind.empty()) return true;
  if (model.kind.empty()) return suits_files(data, model);
  if (data.files.contains(kDictionaryRole) || model.files.contains(kDictionaryRole)) return same_ids(data, model);
  if (data.kind == "hf" && model.kind == "hf" && same_file(data, model, kTokenizerJsonRole)) return true;
  if (data.kind == "sentencepiece" && model.kind == "hf") return has_listed_symbols(data, model);
  const TokenizerSpec a = only_own_files(data);
  const TokenizerSpec b = only_own_files(model);
  return a == b || (same_ids(a, b) && cut_text_alike(*make_tokenizer(a), *make_tokenizer(b)));
}

}  // namespace weft
