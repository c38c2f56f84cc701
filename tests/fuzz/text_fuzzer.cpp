// A file for `weft prep`: its ending, and its bytes. The text is read as lines, as one document and as JSON Lines.
#include <nlohmann/json.hpp>
#include <optional>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "fuzz.hpp"
#include "prep/text_encoder.hpp"
#include "prep/text_source.hpp"
#include "prep/unpack.hpp"
#include "support/packed.hpp"

namespace weft::fuzz {
namespace {

constexpr size_t kMostText = 1 << 16;

// Nothing if there is too much to go on with.
std::optional<std::string> unpacked(const Path& path) {
  const std::unique_ptr<ByteStream> stream = unpack(File(path, File::Mode::read), path);
  std::string text;
  std::string buffer(1000, '\0');
  while (const size_t count = stream->read(buffer)) {
    if (text.append(buffer, 0, count).size() > kMostText) return std::nullopt;
  }
  return text;
}

struct Reading {
  std::string text;
  std::vector<size_t> document_ends;

  bool operator==(const Reading&) const = default;
};

bool allows_any_cut(std::string_view before, std::string_view after) {
  require(unicode::find_invalid(std::string(before).append(after)) == std::string::npos, "a cut is tried on UTF-8");
  return true;
}

// Nothing if it is refused.
std::optional<Reading> read(const TextFile& file, TextRules rules, int64_t chunk_bytes) {
  rules.chunk_bytes = chunk_bytes;
  const TextSource source({file}, rules);
  Reading reading;
  const auto read_all = [&] {
    TextSource::Reader reader(source);
    Chunk chunk;
    for (int64_t index = 0; index < source.chunks(); ++index) {
      reader.read(index, chunk, rules.lines ? CutTrial() : allows_any_cut);
      for (const size_t end : chunk.document_ends) reading.document_ends.push_back(reading.text.size() + end);
      reading.text += chunk.text;
    }
  };
  return is_accepted(read_all) ? std::optional(reading) : std::nullopt;
}

// Where every line is strict JSON, the library alone must find the same documents.
void check_documents(const std::string& lines, const std::optional<Reading>& documents) {
  std::string expected;
  for (const std::string& line : split(lines, '\n')) {
    if (trim(line).empty()) continue;
    if (!limits::json_excess(line).empty()) return;
    const nlohmann::json json = nlohmann::json::parse(line, nullptr, false);
    if (!json.contains("text") || !json["text"].is_string()) return;
    expected += json["text"].get<std::string>() + '\n';
  }
  require(documents && documents->text == expected, "each line of JSON gives its text");
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/prep/json_lines.cpp"};
}

std::vector<Parts> seeds() {
  const std::vector<std::string> texts{
      "\xEF\xBB\xBFone line\r\n\r\n\xE5\xAD\x97\xE3\x80\x82 and it's two\r\n\x1A", "old\rMac\r",
      R"({"id": 1, "text": "a \"b\"\n\u00e9 \ud83d\ude00", "meta": {"tags": [1.5, null]}}

{"score": NaN, "more": [-Infinity, 1e999, "\ud800"], "text": "two"}
{"text": ""})"};
  std::vector<Parts> all;
  all.reserve(std::size(texts) + std::size(kPackedEndings));
  for (const std::string& text : texts) all.push_back({"", text});
  for (const char* ending : kPackedEndings)
    all.push_back({ending, test::pack(ending, texts[2]) + test::pack(ending, "\n" + texts[2])});
  return all;
}

void consume(const Parts& parts) {
  const bool is_packed_already = std::ranges::count(kPackedEndings, parts[0]) > 0;
  const Path packed = "text" + (is_packed_already ? parts[0] : ".gz");
  const std::string bytes = is_packed_already ? parts[1] : test::pack(".gz", parts[1]);
  write(packed, bytes);
  const std::optional<std::string> text = unpacked(packed);
  require(is_packed_already || text == parts[1], "unpacking gives the text that was packed");
  if (!text) return;
  write("text", *text);
  const TextFile plain{"text", std::ssize(*text)};
  const TextFile stream{.path = packed, .bytes = std::ssize(bytes), .streamed_bytes = std::ssize(*text)};

  const int64_t chunk_bytes = 1 + plain.bytes / 16 + static_cast<int64_t>(hash_bytes(*text) % 8);
  const auto read_alike = [&](const TextRules& rules) {
    std::optional<Reading> whole = read(plain, rules, kMostText);
    require(read(plain, rules, chunk_bytes) == whole, "a text does not depend on where its chunks are cut");
    require(read(stream, rules, chunk_bytes) == whole, "a packed file gives the text of a plain one");
    return whole;
  };
  TextRules document = text_rules("gpt2", false);
  read_alike(document);
  document.unifies_line_ends = true;
  read_alike(document);
  read_alike(text_rules("bytes", true));
  const std::optional<Reading> documents = read_alike({.can_cut = never_cut, .json_key = "text"});
  if (const std::optional<Reading> lines = read_alike(text_rules("none", true)))
    check_documents(lines->text, documents);
}

}  // namespace weft::fuzz
