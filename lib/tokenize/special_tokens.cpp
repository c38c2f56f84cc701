#include "tokenize/special_tokens.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/hf_sentencepiece.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

// The ids under this key of a model's config. A lone number is a list of one.
std::vector<int32_t> configured_ids(const TokenizerSpec& spec, const char* role, const char* key) {
  std::vector<int32_t> ids;
  if (!spec.files.contains(role)) return ids;
  limits::check_json(spec.files.at(role), fmt::format("the model's {}", role));
  const Json config = Json::parse(spec.files.at(role), nullptr, false);
  if (!config.contains(key)) return ids;
  for (const Json& id : config[key]) {
    if (id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX) ids.push_back(id.get<int32_t>());
  }
  return ids;
}

}  // namespace

// Where there is a tokenizer.json, transformers follows its post-processor and not add_bos_token.
std::vector<int32_t> hf_start_ids(const TokenizerSpec& spec, const Path& folder) {
  if (spec.files.contains(kTokenizerJsonRole)) {
    return outline_hf_tokenizer(spec.files.at(kTokenizerJsonRole), (folder / kTokenizerJsonRole).string()).before;
  }
  const HfSettings settings = hf_settings_of(spec, folder);
  if (settings.add_bos_token != true) return {};
  const std::string token = settings.bos_token.empty() ? "<s>" : settings.bos_token;
  for (const HfSettings::Token& added : settings.tokens) {
    if (added.text == token && added.id && std::in_range<int32_t>(*added.id)) return {static_cast<int32_t>(*added.id)};
  }
  if (spec.files.contains(kSentencePieceRole)) {
    const std::vector<std::string> pieces =
        sentencepiece_pieces(spec.files.at(kSentencePieceRole), (folder / kHfSentencePieceFile).string());
    const auto found = std::ranges::find(pieces, token);
    if (found != pieces.end()) return {static_cast<int32_t>(found - pieces.begin())};
  } else if (std::vector<int32_t> ids = configured_ids(spec, kHfConfig, "bos_token_id"); !ids.empty()) {
    return ids;
  }
  throw InputError("{}: add_bos_token is true, but no file gives '{}' an id. Copy the tokenizer's files again.",
                   settings.file, token);
}

std::vector<int32_t> start_ids(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  const bool from_files = is_pretrained(spec) && !spec.files.contains(kStartIdsRole);
  std::vector<int32_t> ids = from_files ? hf_start_ids(spec) : recorded_ids(spec, kStartIdsRole);
  if (std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < vocabulary.size; })) return ids;
  throw InputError(
      "the start token that the post_processor of tokenizer.json or add_bos_token asks for is not among the model's {} "
      "ids. Copy the tokenizer's files again.",
      vocabulary.size);
}

std::optional<int32_t> document_start(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  const std::vector<int32_t> ids = start_ids(spec, vocabulary);
  if (ids.size() < 2) return ids.empty() ? std::nullopt : std::optional(ids.front());
  throw InputError(
      "the post_processor of the model's tokenizer.json puts {} tokens before a text, but Weft trains and scores with "
      "at most one. Leave only the first there, and write the others in the text.",
      ids.size());
}

std::vector<int32_t> end_ids(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  std::vector<int32_t> ids{vocabulary.eos_id};
  const auto add = [&](const std::vector<int32_t>& more) {
    for (const int32_t id : more) {
      if (id >= 0 && id < vocabulary.size && std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
  };
  for (const char* role : {kHfConfig, kHfGenerationConfig}) add(configured_ids(spec, role, "eos_token_id"));
  add(recorded_ids(spec, kEndIdsRole));
  return ids;
}

void record_ids(TokenizerSpec& spec, const char* role, const std::vector<int32_t>& ids) {
  spec.files[role] = fmt::format("{}", fmt::join(ids, " "));
}

std::vector<int32_t> recorded_ids(const TokenizerSpec& spec, const char* role) {
  std::vector<int32_t> ids;
  if (!spec.files.contains(role)) return ids;
  for (const std::string& word : split(spec.files.at(role), ' ')) {
    if (!word.empty()) std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back(-1));
  }
  return ids;
}

}  // namespace weft
