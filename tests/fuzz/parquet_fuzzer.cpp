// A Parquet file; or JSON Lines, of which Arrow makes one, so that columns of every shape come up.
#include <arrow/array.h>
#include <arrow/extension/json.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/json/api.h>
#include <arrow/json/from_string.h>
#include <arrow/memory_pool.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "core/unicode.hpp"
#include "fuzz.hpp"
#include "prep/text_source.hpp"
#include "weft_parquet.hpp"

// Arrow reserves what a page's header asks for. Here it does not get that, and Weft must pass the refusal on.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32";
}

namespace weft::fuzz {
namespace {

using Json = nlohmann::json;

constexpr const char* kFile = "rows.parquet";

constexpr const char* kRows =
    R"({"text": "a \"b\"\n\u00e9", "messages": [{"role": "user", "content": "x"}, {"weight": 1, "fare": 2.5}]}
{"text": null, "system": "brief", "tools": [{"strict": true, "enum": [[1], []]}]}
{"text": "", "prompt": "p", "completion": "c"}
)";

// Without compression or checksums, so that a changed byte reaches the decoders.
bool write_table(const arrow::Table& table) {
  const auto file = arrow::io::FileOutputStream::Open(kFile).ValueOrDie();
  return parquet::arrow::WriteTable(table, arrow::system_memory_pool(), file, 2).ok() && file->Close().ok();
}

std::shared_ptr<arrow::Table> table_of(const std::string& lines) {
  const auto input = std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromString(lines));
  const auto reader = arrow::json::TableReader::Make(arrow::system_memory_pool(), input, {false, 1 << 16}, {});
  return reader.ValueOrDie()->Read().ValueOr(nullptr);
}

// Those that Arrow does not infer from JSON.
std::shared_ptr<arrow::Table> table_of_other_types() {
  const auto column = [](const std::shared_ptr<arrow::DataType>& type, std::string_view json) {
    return arrow::json::ArrayFromJSONString(type, json).ValueOrDie();
  };
  const auto record =
      arrow::struct_({arrow::field("when", arrow::timestamp(arrow::TimeUnit::MILLI)),
                      arrow::field("price", arrow::decimal128(5, 2)), arrow::field("share", arrow::float32())});
  const arrow::ArrayVector columns{
      arrow::ExtensionType::WrapArray(arrow::extension::json(), column(arrow::utf8(), R"(["[{\"role\":\n1}]"])")),
      column(record, R"([["2020-02-03", "1.50", NaN]])"),
      column(arrow::map(arrow::utf8(), arrow::uint8()), R"([[["a", 3], ["b", null]]])")};
  arrow::FieldVector fields;
  for (const char* name : {"messages", "tools", "documents"})
    fields.push_back(arrow::field(name, columns[fields.size()]->type()));
  return arrow::Table::Make(arrow::schema(fields), columns);
}

// Nothing if the file is refused, or has too much to go on with.
std::optional<std::string> lines_of(const std::optional<std::string>& column, int64_t parts) {
  struct TooMuch {};
  std::string lines;
  const auto add = [&](const std::string& line) {
    require(line.find('\n') + 1 == line.size(), "a row is one line");
    lines += line;
    if (lines.size() > 4 * kInputBytes) throw TooMuch();
  };
  try {
    for (int64_t part = 0; part < parts; ++part) parquet_as_json_lines(kFile, part, parts, column, add);
    return lines;
  } catch (const ParquetRefusal& refusal) {
    std::string cause = refusal.what();
    std::erase_if(cause, [](unsigned char letter) { return std::isalpha(letter) == 0; });
    note_outcome(cause.starts_with("has") ? "a column" : cause.substr(0, 48));
  } catch (const TooMuch&) {
    note_outcome("too much");
  }
  return std::nullopt;
}

// Parquet does not tell a null from an absent key.
Json without_nulls(Json value) {
  if (!value.is_structured()) return value;
  for (auto entry = value.begin(); entry != value.end();) {
    *entry = without_nulls(*entry);
    entry = value.is_object() && entry->is_null() ? value.erase(entry) : std::next(entry);
  }
  return value;
}

void check_same_rows(const std::string& given, const std::string& read) {
  std::vector<std::string> rows = split(given, '\n');
  std::erase(rows, "");
  if (!std::ranges::all_of(rows, [](const std::string& row) { return Json::accept(row); })) return;
  const std::vector<std::string> lines = split(read, '\n');
  require(lines.size() == rows.size() + 1, "each row has a line");
  for (size_t row = 0; row < rows.size(); ++row) {
    Json expected = without_nulls(Json::parse(rows[row]));
    Json found = lines[row].empty() ? Json::object() : Json::parse(lines[row]);
    for (const char* key : {"messages", "tools", "system"})
      require(found[key] == expected[key], "a row is read as it was written");
  }
}

}  // namespace

std::vector<Path> sources() {
  return {"app/weft_parquet.cpp"};
}

std::vector<Parts> seeds() {
  std::vector<Parts> all{{kRows}};
  for (const char* name : {"chat", "kinds", "latin", "texts"})
    all.push_back({source_file(fmt::format("tests/prep/parquet/{}.parquet", name))});
  for (const auto& table : {table_of(kRows), table_of_other_types()}) {
    require(table != nullptr && write_table(*table), "Arrow writes a seed");
    all.push_back({read_file(kFile)});
  }
  return all;
}

void consume(const Parts& parts) {
  const std::string& input = parts[0];
  std::shared_ptr<arrow::Table> table;
  if (!input.starts_with('{')) {
    write(kFile, input);
  } else {
    if (limits::json_excess(input).empty()) table = table_of(input);
    if (table == nullptr || !write_table(*table)) return;
  }
  const std::optional<std::string> conversations = lines_of(std::nullopt, 1);
  if (conversations) require(lines_of(std::nullopt, 3) == conversations, "a file's parts make up the whole");
  // Arrow takes some strings for dates.
  if (conversations && table && table->schema()->ToString().find("timestamp") == std::string::npos)
    check_same_rows(input, *conversations);

  for (const char* column : {"text", "dictionary"}) {
    for (const std::string& line : split(lines_of(column, 1).value_or(""), '\n')) {
      std::string text;
      if (line.empty() || unicode::find_invalid(line) != std::string::npos) continue;
      require(append_json_text(line, column, text).empty(), "a row of text becomes a line that weft prep takes");
    }
  }
}

}  // namespace weft::fuzz
