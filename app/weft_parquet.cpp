#include "weft_parquet.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <array>
#include <vector>

namespace weft {
namespace {

constexpr int64_t kBatchRows = 64;  // few, since a row may be a book
constexpr int64_t kBufferBytes = 1 << 20;

// The keys that chat_lines.py reads.
constexpr std::array kChatColumns{"messages", "conversations", "prompt",    "completion",
                                  "system",   "tools",         "documents", "chat_template_kwargs"};

[[noreturn]] void refuse(const std::string& problem) {
  throw ParquetRefusal(problem);
}

// Bytes that are not UTF-8 stay as they are, for the reader of lines to refuse.
void append_string(std::string_view text, std::string& json) {
  constexpr std::string_view digits = "0123456789abcdef";
  const auto is_special = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
  json += '"';
  for (auto from = text.begin(); from != text.end();) {
    const auto special = std::find_if(from, text.end(), is_special);
    json.append(from, special);
    if (special == text.end()) break;
    if (*special == '\n') {
      json += "\\n";
    } else {
      json.append("\\u00").append({digits[*special / 16], digits[*special % 16]});
    }
    from = special + 1;
  }
  json += '"';
}

// As Python writes it, so that 2.0 stays a float.
std::string spelt_real(std::string number) {
  if (number.ends_with("nan")) return "NaN";
  if (number.ends_with("inf")) return number.replace(number.size() - 3, 3, "Infinity");
  return number.find_first_of(".e") == std::string::npos ? number + ".0" : number;
}

void append_value(const arrow::Array& array, int64_t row, std::string& json);

// Parquet gives each struct the keys of all the others, as nulls. Those are left out again.
void append_object(const arrow::StructArray& array, int64_t row, std::string& json) {
  json += '{';
  for (int field = 0; field < array.num_fields(); ++field) {
    if (array.field(field)->IsNull(row)) continue;
    if (json.back() != '{') json += ',';
    append_string(array.type()->field(field)->name(), json);
    append_value(*array.field(field), row, json += ':');
  }
  json += '}';
}

void append_items(const arrow::ListArray& array, int64_t row, std::string& json) {
  const auto* map = dynamic_cast<const arrow::MapArray*>(&array);
  json += map != nullptr ? '{' : '[';
  for (int64_t item = array.value_offset(row); item < array.value_offset(row + 1); ++item) {
    if (item > array.value_offset(row)) json += ',';
    if (map != nullptr) {
      append_string(map->keys()->GetScalar(item).ValueOrDie()->ToString(), json);
      json += ':';
    }
    append_value(map != nullptr ? *map->items() : *array.values(), item, json);
  }
  json += map != nullptr ? '}' : ']';
}

void append_extension(const arrow::ExtensionArray& array, int64_t row, std::string& json) {
  if (array.extension_type()->extension_name() != "arrow.json") return append_value(*array.storage(), row, json);
  for (const char byte : static_cast<const arrow::BinaryArray&>(*array.storage()).GetView(row))
    json += byte == '\n' || byte == '\r' ? ' ' : byte;
}

void append_value(const arrow::Array& array, int64_t row, std::string& json) {
  const arrow::Type::type type = array.type_id();
  if (array.IsNull(row)) {
    json += "null";
  } else if (arrow::is_binary_like(type)) {
    append_string(static_cast<const arrow::BinaryArray&>(array).GetView(row), json);
  } else if (type == arrow::Type::STRUCT) {
    append_object(static_cast<const arrow::StructArray&>(array), row, json);
  } else if (type == arrow::Type::LIST || type == arrow::Type::MAP) {
    append_items(static_cast<const arrow::ListArray&>(array), row, json);
  } else if (type == arrow::Type::EXTENSION) {
    append_extension(static_cast<const arrow::ExtensionArray&>(array), row, json);
  } else {
    const std::string text = array.GetScalar(row).ValueOrDie()->ToString();
    if (!arrow::is_numeric(type) && type != arrow::Type::BOOL) return append_string(text, json);  // such as a date
    json += arrow::is_floating(type) ? spelt_real(text) : text;
  }
}

std::unique_ptr<parquet::arrow::FileReader> open_file(const std::string& path) {
  // Arrow would otherwise hold a whole row group, or all of them.
  parquet::ReaderProperties pages(arrow::system_memory_pool());
  pages.enable_buffered_stream();
  pages.set_buffer_size(kBufferBytes);
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties rows(/*use_threads=*/false);
  rows.set_pre_buffer(false);
  rows.set_batch_size(kBatchRows);

  parquet::arrow::FileReaderBuilder builder;
  PARQUET_THROW_NOT_OK(builder.OpenFile(path, /*memory_map=*/false, pages));
  // Without the writer's own types, every kind of string is read as string, and of list as list. A dictionary would
  // also be copied for each batch.
  const auto notes = builder.raw_reader()->metadata()->key_value_metadata();
  if (notes && notes->Contains("ARROW:schema"))
    PARQUET_THROW_NOT_OK(std::const_pointer_cast<arrow::KeyValueMetadata>(notes)->Delete("ARROW:schema"));
  PARQUET_ASSIGN_OR_THROW(auto reader, builder.memory_pool(arrow::system_memory_pool())->properties(rows)->Build());
  return reader;
}

void check_columns(const arrow::Schema& schema, const std::optional<std::string>& column) {
  const auto has = [&](const std::string& name) { return schema.GetFieldIndex(name) >= 0; };
  const bool is_chat = has("messages") || has("conversations") || (has("prompt") && has("completion"));
  std::string names;
  for (const std::string& name : schema.field_names()) append_string(name, names += names.empty() ? "" : ", ");
  if (!column) {
    if (is_chat) return;
    refuse(" has no conversations. Its columns are " + names +
           R"(. Give it "messages", "conversations", or "prompt" and "completion".)");
  }
  const std::string cure = std::string(is_chat ? "For its conversations, give --documents chat and --model. " : "") +
                           "Name the column of the text with --json-key.";
  if (!has(*column)) refuse(" has no column \"" + *column + "\". Its columns are " + names + ". " + cure);
  const arrow::DataType& type = *schema.GetFieldByName(*column)->type();
  if (!arrow::is_binary_like(type.id()) && type.id() != arrow::Type::NA)
    refuse(" has " + type.ToString() + " in its column \"" + *column + "\", and not text. " + cure);
}

// A nested column is stored as several.
std::vector<int> leaves_to_read(const parquet::SchemaDescriptor& schema, const std::optional<std::string>& column) {
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const std::string& name = schema.GetColumnRoot(leaf)->name();
    if (column ? name == *column : std::ranges::count(kChatColumns, name) > 0) leaves.push_back(leaf);
  }
  return leaves;
}

void write_batch(const arrow::RecordBatch& batch, const ParquetLineSink& write) {
  PARQUET_THROW_NOT_OK(batch.Validate());
  PARQUET_ASSIGN_OR_THROW(const auto rows, batch.ToStructArray());
  std::string json;
  for (int64_t row = 0; row < rows->length(); ++row) {
    json.clear();
    append_object(*rows, row, json);
    if (json == "{}") json.clear();
    write(json += '\n');
  }
}

// `row` is that which is being read, from 1.
void write_part(const std::string& path, int64_t part, int64_t parts, const std::optional<std::string>& column,
                const ParquetLineSink& write, int64_t& row) {
  const auto reader = open_file(path);
  std::shared_ptr<arrow::Schema> schema;
  PARQUET_THROW_NOT_OK(reader->GetSchema(&schema));
  check_columns(*schema, column);
  const auto metadata = reader->parquet_reader()->metadata();
  const std::vector<int> leaves = leaves_to_read(*metadata->schema(), column);
  const int64_t groups = metadata->num_row_groups();
  int64_t end = 1;
  for (int group = 0; group < groups * (part + 1) / parts; ++group) {
    row = end;
    end += metadata->RowGroup(group)->num_rows();
    if (group < groups * part / parts) continue;
    PARQUET_ASSIGN_OR_THROW(const auto batches, reader->GetRecordBatchReader({group}, leaves));
    for (const auto& next : *batches) {
      PARQUET_ASSIGN_OR_THROW(const auto batch, next);
      write_batch(*batch, write);
      row += batch->num_rows();
    }
    if (row != end) throw parquet::ParquetException("a row group does not have the rows that the footer says");
  }
  if (part + 1 == parts && end - 1 != metadata->num_rows())
    throw parquet::ParquetException("the row groups do not have the rows that the footer says");
}

}  // namespace

void parquet_as_json_lines(const std::string& path, int64_t part, int64_t parts,
                           const std::optional<std::string>& column, const ParquetLineSink& write) {
  int64_t row = 0;
  try {
    write_part(path, part, parts, column, write, row);
  } catch (const ParquetRefusal&) {
    throw;
  } catch (const std::exception& error) {
    std::string cause = error.what();
    cause.resize(std::min(cause.find('\n'), cause.size()));
    cause.resize(cause.find_last_not_of(". ") + 1);
    refuse(" cannot be read as Parquet" + (row > 0 ? " from row " + std::to_string(row) + " on" : "") + ": " + cause +
           ". Copy or make it again.");
  }
}

}  // namespace weft
