#include "prep/prep_texts.hpp"

#include <algorithm>

#include "prep/prep_options.hpp"
#include "prep/unpack.hpp"

namespace weft {
namespace {

// Parquet is read as JSON Lines.
bool is_json_lines(const TextFile& file) {
  const std::string ending = file.ending();
  return ending == ".jsonl" || ending == ".ndjson" || ending == ".json" || ending == ".parquet";
}

void check_parquet(const PrepOptions& options, const TextFile& file) {
  const std::string name = file.name().string();
  if (is_packed(file.name())) throw InputError("{} is a packed Parquet file. Unpack it first.", name);
  if (options.documents != "lines") return;
  throw InputError("{} is a Parquet file, which has rows and no lines. {}", name,
                   options.target_lang.empty() ? "Leave out --documents." : "Write each language to a text file.");
}

// A pipe has no name to tell JSON by, which would then be learnt with its braces.
void check_is_plain(const TextFile& file) {
  std::string start;
  TextBytes(file).read({0, std::min<int64_t>(file.bytes, 8)}, start);
  if (start.find("{\"") == std::string::npos) return;
  throw InputError("{} begins like JSON, and has no name to go by. Give --documents jsonl, chat, lines or files.",
                   file.name().string());
}

}  // namespace

std::string document_kind(const PrepOptions& options, const ListedText& text) {
  if (options.documents == "files") return options.documents;  // which may be any bytes
  for (const TextFile& file : text.files) {
    if (file.ending() == ".parquet") check_parquet(options, file);
    if (options.documents.empty() && !file.pipe.empty() && file.ending().empty()) check_is_plain(file);
  }
  if (!options.documents.empty()) return options.documents;
  const auto plain = std::ranges::find_if_not(text.files, is_json_lines);
  if (plain == text.files.end()) return "jsonl";
  const std::string name = plain->name().string();
  if (const auto json = std::ranges::find_if(text.files, is_json_lines); json != text.files.end()) {
    throw InputError("{} is {} by its name, but {} of the same split is not. Leave one out, or give --documents.",
                     json->name().string(), json->ending() == ".parquet" ? "Parquet" : "JSON Lines", name);
  }
  if (!options.tokenizer.tokenizer_json.empty()) {
    throw InputError(
        "--bpe hf needs --documents for {}: files keeps its line breaks, and lines turns each into the end-of-text "
        "token. For a pretrained model, give --model FOLDER in place of --bpe.",
        name);
  }
  if (options.json_key != PrepOptions().json_key) {
    throw InputError("--json-key has no use, since {} is plain text by its name. Give --documents jsonl if it is not.",
                     name);
  }
  return has_pretrained_tokenizer(options) ? "files" : "lines";
}

}  // namespace weft
