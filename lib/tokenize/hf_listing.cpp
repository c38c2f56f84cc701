#include "tokenize/hf_listing.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "tokenize/json_files.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kEndOfText = "<|endoftext|>";

constexpr const char* kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// No vocabulary has -1.
int32_t id_in(const Json& id) {
  return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX ? id.get<int32_t>() : -1;
}

void add_surrounding_ids(const Json& processor, HfListing& listing) {
  if (processor.contains("cls")) listing.before.push_back(id_in(processor["cls"].at(1)));
  if (processor.contains("sep")) listing.after.push_back(id_in(processor["sep"].at(1)));
  if (!processor.contains("single")) return;
  std::vector<int32_t>* ids = &listing.before;
  for (const Json& piece : processor["single"]) {
    if (!piece.contains("SpecialToken")) {
      ids = &listing.after;
      continue;
    }
    const auto name = piece["SpecialToken"].at("id").get<std::string>();
    for (const Json& id : processor.at("special_tokens").at(name).at("ids")) ids->push_back(id_in(id));
  }
}

Json template_that_begins_with(const std::string& token, const Json& id) {
  const auto piece = [](const char* kind, const std::string& name) {
    return Json{{kind, {{"id", name}, {"type_id", 0}}}};
  };
  const Json start = piece("SpecialToken", token);
  return {{"type", "TemplateProcessing"},
          {"single", Json::array({start, piece("Sequence", "A")})},
          {"pair", Json::array({start, piece("Sequence", "A"), start, piece("Sequence", "B")})},
          {"special_tokens", {{token, {{"id", token}, {"ids", Json::array({id})}, {"tokens", Json::array({token})}}}}}};
}

Json added_token(const HfSettings::Token& token, const Json& id) {
  const TokenFlags flags = token.flags.value_or(TokenFlags{});
  return {{"id", id},
          {"content", token.text},
          {"single_word", flags.single_word},
          {"lstrip", flags.lstrip},
          {"rstrip", flags.rstrip},
          {"special", token.special},
          {"normalized", token.normalized}};
}

// The text with its "model" emptied. That is nearly all of it, and passing over it is much faster than parsing it.
std::string without_model(std::string_view text) {
  std::string_view last_string;
  size_t begin = 0;
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      const size_t start = at++;
      while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      last_string = text.substr(start, at + 1 - start);
    } else if (text[at] == '{') {
      if (++depth == 2 && last_string == R"("model")") begin = at + 1;
    } else if (text[at] == '}' && --depth == 1 && begin > 0) {
      return std::string(text.substr(0, begin)).append(text.substr(at));
    }
  }
  return std::string(text);
}

}  // namespace

HfListing list_hf_tokenizer(std::string_view tokenizer_json, const std::string& name) {
  limits::check_json(tokenizer_json, name);
  HfListing listing;
  try {
    Json json = Json::parse(tokenizer_json);
    for (const auto& [key, entry] : json["model"]["vocab"].items()) {
      if (entry.is_array()) {  // a unigram model lists symbols with their scores
        listing.symbols.emplace(std::ssize(listing.symbols), entry.at(0).get<std::string>());
      } else {
        listing.symbols[id_in(entry)] = key;
      }
    }
    for (const Json& token : json["added_tokens"]) {
      const int32_t id = id_in(token.at("id"));
      listing.symbols[id] = token.at("content").get<std::string>();
      listing.added.push_back(
          {listing.symbols[id], id, name + ": added_tokens", true,
           TokenFlags{token.value("lstrip", false), token.value("rstrip", false), token.value("single_word", false)}});
    }
    Json& processor = json["post_processor"];
    add_surrounding_ids(processor, listing);
    for (const Json& step : processor["processors"]) add_surrounding_ids(step, listing);
  } catch (const Json::exception&) {
    throw InputError("{} is malformed in its vocabulary, added_tokens or post_processor, or truncated. Copy it again.",
                     name);
  }
  return listing;
}

HfListing outline_hf_tokenizer(std::string_view tokenizer_json, const std::string& name) {
  return list_hf_tokenizer(without_model(tokenizer_json), name);
}

void add_listed_tokens(std::string& tokenizer_json, const HfSettings& settings, const std::string& name) {
  std::vector<HfSettings::Token> missing = settings.tokens;
  std::erase_if(missing, [](const HfSettings::Token& token) { return !token.id; });
  if (missing.empty()) return;
  const HfListing outline = outline_hf_tokenizer(tokenizer_json, name);
  std::erase_if(missing, [&](const HfSettings::Token& token) {
    return std::ranges::count(outline.added, token.text, &HfSettings::Token::text) > 0;
  });
  if (missing.empty()) return;

  Json json = parse_object(tokenizer_json, name);
  const Json& vocabulary = json["model"]["vocab"];
  const auto id_in_model = [&](const std::string& text) -> std::optional<int64_t> {
    if (!vocabulary.is_array())
      return vocabulary.contains(text) ? std::optional(id_in(vocabulary[text])) : std::nullopt;
    const auto is_its = [&](const Json& entry) { return entry.is_array() && !entry.empty() && entry[0] == text; };
    const auto found = std::find_if(vocabulary.begin(), vocabulary.end(), is_its);
    return found != vocabulary.end() ? std::optional(found - vocabulary.begin()) : std::nullopt;
  };
  int64_t next =
      std::max<int64_t>(std::ssize(vocabulary), outline.symbols.empty() ? 0 : outline.symbols.rbegin()->first + 1);
  Json& added = json["added_tokens"];
  if (!added.is_array() && !added.is_null()) return;  // which is refused by its key
  const size_t before = added.size();
  for (const HfSettings::Token& token : missing) {
    const int64_t id = id_in_model(token.text).value_or(next);
    if (token.id != id) break;
    added.push_back(added_token(token, id));
    next = std::max(next, id + 1);
  }
  if (added.size() > before) tokenizer_json = json.dump();
}

std::string gpt2_as_tokenizer_json(std::string_view encoder, std::string_view merges, const HfSettings& settings) {
  const Json vocabulary = parse_object(encoder, "vocab.json");
  Json pairs = Json::array();
  for (const std::string& line : split(merges, '\n')) {
    if (!trim(line).empty() && !line.starts_with("#version")) pairs.push_back(trim(line));
  }

  std::vector<HfSettings::Token> tokens = settings.tokens;
  if (vocabulary.contains(kEndOfText)) tokens.push_back({kEndOfText});
  Json ids = Json::object();
  Json added = Json::array();
  size_t next = vocabulary.size();
  for (const HfSettings::Token& token : tokens) {
    if (ids.contains(token.text)) continue;
    ids[token.text] = vocabulary.contains(token.text) ? vocabulary[token.text] : Json(next++);
    added.push_back(added_token(token, ids[token.text]));
  }
  const Json byte_level{{"type", "ByteLevel"},
                        {"add_prefix_space", settings.add_prefix_space == true},
                        {"trim_offsets", true},
                        {"use_regex", true}};
  Json json{{"version", "1.0"},
            {"added_tokens", added},
            {"pre_tokenizer", byte_level},
            {"decoder", byte_level},
            {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", pairs}}}};
  if (settings.add_bos_token == true) {
    const std::string start = settings.bos_token.empty() ? kEndOfText : settings.bos_token;
    json["post_processor"] = template_that_begins_with(start, ids[start]);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string folders_bpe_as_tokenizer_json(std::string_view vocab, std::string_view merges, HfSettings settings,
                                          const std::string& tokenizer_class) {
  const auto is = [&](const std::string& name) {
    return tokenizer_class == name + "Tokenizer" || tokenizer_class == name + "TokenizerFast";
  };
  if (is("GPT2")) return gpt2_as_tokenizer_json(vocab, merges, settings);
  const bool is_bart = is("Bart") || is("Roberta");
  if (!is_bart && !is("Qwen2") && !is("GPTNeoX")) {
    throw InputError(
        "{}: Weft does not know what {} makes of vocab.json and merges.txt. Load the tokenizer in transformers, and "
        "save it again.",
        settings.file, tokenizer_class);
  }
  if (is_bart) {
    for (const char* usual : {"<s>", "</s>", "<unk>", "<pad>", "<mask>"}) settings.tokens.push_back({usual});
  }
  if (is("GPTNeoX")) settings.tokens.push_back({"<|padding|>"});
  Json json = Json::parse(gpt2_as_tokenizer_json(vocab, merges, settings));
  if (is_bart) {
    const auto token = [&](const char* text) {
      return Json::array({text, json["model"]["vocab"].value(text, Json())});
    };
    json["post_processor"] = {{"type", "RobertaProcessing"},
                              {"cls", token("<s>")},
                              {"sep", token("</s>")},
                              {"trim_offsets", true},
                              {"add_prefix_space", false}};
  } else {
    json["normalizer"] = {{"type", "NFC"}};
  }
  if (is("Qwen2")) {
    const Json split{
        {"type", "Split"}, {"pattern", {{"Regex", kQwenPattern}}}, {"behavior", "Isolated"}, {"invert", false}};
    json["pre_tokenizer"]["use_regex"] = false;
    json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", Json::array({split, json["pre_tokenizer"]})}};
  }
  return json.dump();
}

}  // namespace weft
