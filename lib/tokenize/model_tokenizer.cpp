#include "tokenize/model_tokenizer.hpp"

#include "core/folder.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/hf_sentencepiece.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft {
namespace {

HfListing listing_of(const TokenizerSpec& spec, const Path& folder) {
  return list_hf_tokenizer(spec.files.at(kTokenizerJsonRole), (folder / kTokenizerJsonRole).string());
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
  if (type == "gpt_neox") return "GPTNeoXTokenizer";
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
bool is_like_llama2(const TokenizerSpec& spec, const Path& folder) {
  if (!model_stands_for_json(spec, folder)) return false;
  const HfDescription json = describe_hf_tokenizer(spec.files.at(kTokenizerJsonRole), kTokenizerJsonRole);
  const auto is_plain = [](const HfDescription::AddedToken& token) { return token.flags == TokenFlags{}; };
  return hf_settings_of(spec, folder).add_prefix_space != false && !json.is_byte_level && json.adds_prefix_space &&
         std::ranges::all_of(json.added, is_plain);
}

void use_sentencepiece(TokenizerSpec& spec, const Path& folder, const std::string& eos_token) {
  const std::string own = hf_settings_of(spec, folder).eos_token;
  spec.kind = "sentencepiece";
  spec.files[kEosTokenRole] = eos_token.empty() ? (own.empty() ? "</s>" : own) : eos_token;
  make_hf_sentencepiece(spec, folder);  // which checks it
}

// A document gets its end-of-text token, and nothing else, behind it.
void check_nothing_follows(const TokenizerSpec& spec, const Path& folder, const std::string& eos_token) {
  HfListing listing = listing_of(spec, folder);
  for (const int32_t id : listing.after) {
    const std::string& text = listing.symbols[id];
    if (text == spec.files.at(kEosTokenRole) || (!eos_token.empty() && listing.after.size() == 1)) continue;
    throw InputError("{}: post_processor puts '{}' after a text, but Weft puts only the end token there. Remove it.",
                     (folder / kTokenizerJsonRole).string(), text);
  }
}

void give_kind(TokenizerSpec& files, const Path& folder, bool is_target, const std::string& eos_token) {
  if (has_piece_table_files(files)) return use_piece_table(files, folder, is_target, eos_token);
  if (!files.files.contains(kTokenizerJsonRole)) {
    if (files.files.contains(kSentencePieceRole)) use_sentencepiece(files, folder, eos_token);
    return;
  }
  try {
    files.files[kEosTokenRole] = checked_hf_eos_token(files, folder / kTokenizerJsonRole, eos_token);
  } catch (const InputError&) {
    if (!model_stands_for_json(files, folder)) throw;
    return use_sentencepiece(files, folder, eos_token);
  }
  if (is_like_llama2(files, folder)) return use_sentencepiece(files, folder, eos_token);
  files.kind = "hf";
  files.files.erase(kSentencePieceRole);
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
    spec.files[kTokenizerJsonRole] = read_text_file(folder / kTokenizerJsonRole);
  } else if (is_present(folder / "vocab.json") && is_present(folder / "merges.txt")) {
    spec.files[kTokenizerJsonRole] =
        folders_bpe_as_tokenizer_json(read_text_file(folder / "vocab.json"), read_text_file(folder / "merges.txt"),
                                      hf_settings_of(spec, folder), bpe_class_of(spec, folder));
  }
  if (const std::vector<int32_t> ids = hf_start_ids(spec, folder); !ids.empty()) record_ids(spec, kStartIdsRole, ids);
  return spec;
}

TokenizerSpec runnable_tokenizer(TokenizerSpec files, const Path& folder, const std::string& eos_token) {
  give_kind(files, folder, false, eos_token);
  if (files.files.contains(kTokenizerJsonRole)) check_nothing_follows(files, folder, eos_token);
  return files;
}

TokenizerSpec side_tokenizer(const Path& folder, bool is_target) {
  TokenizerSpec files = read_model_files(folder);
  give_kind(files, folder, is_target, "");
  return files;
}

std::optional<int32_t> find_token(const TokenizerSpec& spec, const std::string& token) {
  if (spec.files.contains(kTokenizerJsonRole)) {
    for (const auto& [id, symbol] : listing_of(spec, {}).symbols) {
      if (symbol == token) return static_cast<int32_t>(id);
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
  if (kind_of(folder) != PathKind::folder) {
    throw InputError("--model {} is no folder. Name the folder of a Hugging Face model; Weft downloads nothing.",
                     folder.string());
  }
  TokenizerSpec spec = runnable_tokenizer(read_model_files(folder), folder, eos_token);
  if (spec.kind.empty()) {
    throw InputError("--model {} has no tokenizer.json, {}, or vocab.json with merges.txt. Download the tokenizer too.",
                     folder.string(), kHfSentencePieceFile);
  }
  const Vocabulary vocabulary = make_tokenizer(spec)->vocabulary();
  document_start(spec, vocabulary);  // which checks it
  record_ids(spec, kEndIdsRole, end_ids(spec, vocabulary));
  for (const char* role : {kHfConfig, kHfGenerationConfig}) spec.files.erase(role);
  return spec;
}

}  // namespace weft
