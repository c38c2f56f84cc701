#include "tokenize/model_tokenizer.hpp"

#include "core/folder.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/hf_sentencepiece.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentence_frame.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft {
namespace {

HfListing listing_of(const TokenizerSpec& spec, const Path& folder) {
  return list_hf_tokenizer(spec.files.at(kTokenizerJsonRole), (folder / kTokenizerJsonRole).string());
}

HfListing outline_of(const TokenizerSpec& spec, const Path& folder) {
  return outline_hf_tokenizer(spec.files.at(kTokenizerJsonRole), (folder / kTokenizerJsonRole).string());
}

// transformers' class for a folder with vocab.json and merges.txt.
std::string bpe_class_of(const TokenizerSpec& spec, const Path& folder) {
  const auto text_in = [&](const char* role, const char* key) -> std::string {
    if (!spec.files.contains(role)) return "";
    const nlohmann::json value = parse_object(spec.files.at(role), (folder / role).string())[key];
    return value.is_string() ? value.get<std::string>() : "";
  };
  const std::string type = text_in(kHfConfig, "model_type");
  for (const char* role : {kTokenizerConfigRole, kHfConfig}) {
    if (std::string name = text_in(role, "tokenizer_class");
        !name.empty() && name != "PreTrainedTokenizerFast" && name != "TokenizersBackend")
      return name;
  }
  if (type.starts_with("qwen")) return "Qwen2Tokenizer";
  if (type == "gpt_neox" || type == "olmoe") return "GPTNeoXTokenizer";
  return type == "bart" ? "BartTokenizer" : "GPT2Tokenizer";
}

// transformers reads tokenizer.json first, so tokenizer.model may stand in for it only if it has the same pieces.
bool model_stands_for_json(const TokenizerSpec& spec, const Path& folder) {
  if (!spec.files.contains(kSentencePieceRole)) return false;
  const std::vector<std::string> pieces =
      sentencepiece_pieces(spec.files.at(kSentencePieceRole), (folder / kHfSentencePieceFile).string());
  HfListing listing = listing_of(spec, folder);
  for (int64_t id = 0; id < std::ssize(pieces); ++id) {
    if (listing.symbols[id] != pieces[id]) return false;
  }
  return true;
}

// transformers 5 takes only the vocabulary from such a tokenizer.json, and puts spaces where make_hf_sentencepiece()
// does. Phi-3's, whose tokens strip spaces, it runs as it is.
bool is_like_llama2(const HfDescription& json, const TokenizerSpec& spec, const Path& folder) {
  const auto is_plain = [](const HfDescription::AddedToken& token) { return token.flags == TokenFlags{}; };
  return hf_settings_of(spec, folder).add_prefix_space != false && !json.is_byte_level && json.adds_prefix_space &&
         std::ranges::all_of(json.added, is_plain) && model_stands_for_json(spec, folder);
}

Vocabulary use_sentencepiece(TokenizerSpec& spec, const Path& folder, const std::string& eos_token) {
  const std::string own = hf_settings_of(spec, folder).eos_token;
  spec.kind = "sentencepiece";
  spec.files[kEosTokenRole] = eos_token.empty() ? (own.empty() ? "</s>" : own) : eos_token;
  return make_hf_sentencepiece(spec, folder)->vocabulary();
}

// A document gets its end-of-text token, and nothing else, behind it.
void check_nothing_follows(const TokenizerSpec& spec, const Path& folder, const std::string& eos_token) {
  HfListing listing = outline_of(spec, folder);
  for (const int32_t id : std::vector(listing.after)) {
    if (!listing.symbols.contains(id)) listing = listing_of(spec, folder);
    const std::string& text = listing.symbols[id];
    if (text == spec.files.at(kEosTokenRole) || (!eos_token.empty() && listing.after.size() == 1)) continue;
    throw InputError("{}: post_processor puts '{}' after a text, but Weft puts only the end token there. Remove it.",
                     (folder / kTokenizerJsonRole).string(), text);
  }
}

std::string json_of_bpe_files(const TokenizerSpec& spec, const Path& folder) {
  return folders_bpe_as_tokenizer_json(spec.files.at(kVocabFile), spec.files.at(kHfMergesFile),
                                       hf_settings_of(spec, folder), bpe_class_of(spec, folder));
}

void read_bpe_files(TokenizerSpec& spec, const Path& folder) {
  for (const char* name : {kVocabFile, kHfMergesFile}) spec.files[name] = read_text_file(folder / name);
  try {
    spec.files[kTokenizerJsonRole] = json_of_bpe_files(spec, folder);
  } catch (const InputError&) {
    return;  // it comes again if the tokenizer is needed
  }
  for (const char* name : {kVocabFile, kHfMergesFile}) spec.files.erase(name);
}

// Nothing if tokenizer.model is to run in place of tokenizer.json.
std::optional<Vocabulary> use_json(TokenizerSpec& spec, const Path& folder, const std::string& eos_token) {
  const Path path = folder / kTokenizerJsonRole;
  try {
    const HfDescription json = describe_hf_tokenizer(spec.files.at(kTokenizerJsonRole), path.string());
    const std::string eos = checked_hf_eos_token(json, hf_settings_of(spec, folder), path, eos_token);
    if (is_like_llama2(json, spec, folder)) return std::nullopt;
    spec.kind = "hf";
    spec.files[kEosTokenRole] = eos;
    spec.files.erase(kSentencePieceRole);
    return Vocabulary{.size = json.size, .eos_id = json.id_of(eos)};
  } catch (const InputError&) {
    if (!model_stands_for_json(spec, folder)) throw;
    return std::nullopt;
  }
}

Vocabulary give_kind(TokenizerSpec& spec, const Path& folder, bool is_target, const std::string& eos_token) {
  if (has_piece_table_files(spec)) {
    use_piece_table(spec, folder, is_target, eos_token);
    return make_tokenizer(spec)->vocabulary();
  }
  if (spec.files.contains(kHfMergesFile)) spec.files[kTokenizerJsonRole] = json_of_bpe_files(spec, folder);
  if (spec.files.contains(kTokenizerJsonRole)) {
    if (const std::optional<Vocabulary> vocabulary = use_json(spec, folder, eos_token)) return *vocabulary;
  }
  return spec.files.contains(kSentencePieceRole) ? use_sentencepiece(spec, folder, eos_token) : Vocabulary{};
}

// Gemma 3 1B shares the tokenizer of the models that read images, but has no row for their token. transformers adds
// none, and with one the model would have other logits, and a shape that its adapters and its peers lack.
bool ends_with_unused_image_token(const CheckedTokenizer& tokenizer, const Path& folder) {
  const auto& [spec, vocabulary] = tokenizer;
  const int64_t last = vocabulary.size - 1;
  return is_pretrained(spec) && outline_of(spec, folder).symbols[last] == "<image_soft_token>" &&
         parse_object(spec.files.at(kHfConfig), (folder / kHfConfig).string())["vocab_size"] == last;
}

}  // namespace

TokenizerSpec read_model_files(const Path& folder) {
  TokenizerSpec spec;
  read_hf_settings_files(folder, spec);
  for (const char* name : kHfCompanions) {
    if (!spec.files.contains(name) && is_present(folder / name)) spec.files[name] = read_file(folder / name);
  }
  read_additional_chat_templates(folder, spec);
  if (is_present(folder / kHfConfig)) spec.files[kHfConfig] = read_text_file(folder / kHfConfig);
  if (read_piece_table_files(folder, spec)) return spec;
  if (is_present(folder / kHfSentencePieceFile))
    spec.files[kSentencePieceRole] = read_file(folder / kHfSentencePieceFile);
  if (is_present(folder / kTokenizerJsonRole)) {
    std::string& text = spec.files[kTokenizerJsonRole] = read_text_file(folder / kTokenizerJsonRole);
    add_listed_tokens(text, hf_settings_of(spec, folder), (folder / kTokenizerJsonRole).string());
  } else if (is_present(folder / kVocabFile) && is_present(folder / kHfMergesFile)) {
    read_bpe_files(spec, folder);
  }
  if (const std::vector<int32_t> ids = hf_start_ids(spec, folder); !ids.empty()) record_ids(spec, kStartIdsRole, ids);
  return spec;
}

CheckedTokenizer runnable_tokenizer(TokenizerSpec files, const Path& folder, const std::string& eos_token) {
  const Vocabulary vocabulary = give_kind(files, folder, false, eos_token);
  CheckedTokenizer tokenizer{std::move(files), vocabulary};
  if (!tokenizer.spec.files.contains(kTokenizerJsonRole)) return tokenizer;
  check_nothing_follows(tokenizer.spec, folder, eos_token);
  if (ends_with_unused_image_token(tokenizer, folder))
    tokenizer.spec.files[kModelIdsRole] = fmt::format("{} {}", vocabulary.size - 1, vocabulary.pad_id);
  return tokenizer;
}

CheckedTokenizer side_tokenizer(const Path& folder, bool is_target) {
  TokenizerSpec files = read_model_files(folder);
  const Vocabulary vocabulary = give_kind(files, folder, is_target, "");
  return {std::move(files), vocabulary};
}

std::optional<int32_t> find_token(const TokenizerSpec& spec, const std::string& token) {
  if (spec.files.contains(kTokenizerJsonRole)) {
    for (const auto list : {outline_of, listing_of}) {
      for (const auto& [id, symbol] : list(spec, {}).symbols) {
        if (symbol == token) return static_cast<int32_t>(id);
      }
    }
    return std::nullopt;
  }
  const std::unique_ptr<Tokenizer> tokenizer = make_tokenizer(spec);
  for (int32_t id = 0; id < tokenizer->vocabulary().size; ++id) {
    if (tokenizer->symbols({&id, 1}) == token) return id;
  }
  std::vector<int32_t> ids;  // symbols() leaves out the start and end tokens
  tokenizer->encode(token, ids);
  const bool is_hidden = ids.size() == 1 && tokenizer->symbols(ids).empty();
  return is_hidden ? std::optional(ids.front()) : std::nullopt;
}

// The configs stay behind, since a model that is trained on this data from scratch is not the pretrained one.
TokenizerSpec tokenizer_for_data(const Path& folder, const std::string& eos_token) {
  auto [spec, own] = runnable_tokenizer(read_model_files(folder), folder, eos_token);
  if (spec.kind.empty()) {
    throw InputError("--model {} has no tokenizer.json, {}, or vocab.json with merges.txt. Download the tokenizer too.",
                     folder.string(), kHfSentencePieceFile);
  }
  const Vocabulary vocabulary = model_vocabulary(spec, own);
  document_start(spec, vocabulary);  // which checks it
  record_ids(spec, kEndIdsRole, end_ids(spec, vocabulary));
  for (const char* role : {kHfConfig, kHfGenerationConfig}) spec.files.erase(role);
  return spec;
}

}  // namespace weft
