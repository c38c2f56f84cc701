#include "core/lines.hpp"

#include <algorithm>
#include <istream>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"

namespace weft::lines {
namespace {

constexpr char kDosEndOfFile = '\x1A';
constexpr const char* kSaveAsUtf8 =
    "Save the text as UTF-8; iconv converts UTF-16, Windows-1252 and others. Unpack an archive first.";

[[noreturn]] void refuse(std::string_view text, size_t at, const Origin& origin, const std::string& problem) {
  throw InputError("{}: {}", origin.place(std::ranges::count(text.substr(0, at), '\n')), problem);
}

void check_no_lone_cr(std::string_view text, const Origin& origin) {
  for (size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r', at + 1)) {
    if (text.substr(at + 1).starts_with('\n')) continue;
    refuse(text, at, origin,
           "a carriage return (CR) has no line feed after it, and programs disagree on whether that ends the line. "
           "Replace it with a space or a line feed; tr '\\r' ' ' keeps the lines that wc -l counts.");
  }
}

// CRLF becomes LF, and any other CR becomes `lone`.
void unify_line_ends(std::string& text, char lone) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    const bool is_return = text[at] == '\r';
    if (is_return && text[at + 1] == '\n') continue;
    text[kept++] = is_return ? lone : text[at];
  }
  text.resize(kept);
}

void drop_byte_order_marks(std::string& text, bool starts_line) {
  constexpr std::string_view mark = unicode::kByteOrderMark;
  size_t at = text.find(mark);
  if (at == std::string::npos) return;
  std::string kept;
  size_t from = 0;
  for (; at != std::string::npos; at = text.find(mark, at + mark.size())) {
    const bool leads = at == 0 ? starts_line : at == from || text[at - 1] == '\n';
    if (!leads) continue;
    kept.append(text, from, at - from);
    from = at + mark.size();
  }
  text = kept.append(text, from);
}

}  // namespace

std::string Origin::place(int64_t lines_before) const {
  return fmt::format("{}, {} {}", name, unit, first_line() + lines_before);
}

bool has_only_cr(std::string_view text) {
  return line_end_of(text) == '\r' && text.find('\r') != std::string_view::npos;
}

void check_utf8(std::string_view text, const Origin& origin) {
  const size_t at = unicode::find_invalid(text);
  if (at == std::string_view::npos) return;
  refuse(text, at, origin,
         fmt::format("byte 0x{:02X} is not UTF-8. {}", static_cast<unsigned char>(text[at]), kSaveAsUtf8));
}

void check_no_nul(std::string_view text, const Origin& origin) {
  const size_t at = text.find('\0');
  if (at == std::string_view::npos) return;
  refuse(text, at, origin, fmt::format("a NUL byte is not text. {} tr -d '\\0' removes stray NULs.", kSaveAsUtf8));
}

void normalize(std::string& text, const Rules& rules, const Origin& origin) {
  if (text.empty()) return;
  const bool is_table = rules.content == Content::symbols;
  if (rules.cr_ends_line) unify_line_ends(text, '\n');
  if (rules.content != Content::bytes) check_utf8(text, origin);
  if (!is_table) {
    check_no_nul(text, origin);
    check_no_lone_cr(text, origin);
    drop_byte_order_marks(text, rules.starts_line);
  } else if (text.starts_with(unicode::kByteOrderMark)) {
    text.erase(0, unicode::kByteOrderMark.size());
  }
  unify_line_ends(text, '\r');
  if (!rules.ends_file) return;
  if (text.ends_with(kDosEndOfFile)) text.pop_back();
  if (text.empty() ? !rules.starts_line : text.back() != '\n') text += '\n';
}

void for_each(std::string text, Rules rules, const std::string& name,
              const std::function<void(std::string_view line, int64_t number)>& visit) {
  rules.cr_ends_line = rules.cr_ends_line || has_only_cr(text);
  normalize(text, rules, {name});
  int64_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    visit(line, ++number);
  }
}

std::string next_piece(std::istream& stream, std::span<char> buffer) {
  stream.getline(buffer.data(), std::ssize(buffer));
  std::string piece(buffer.data(), stream.gcount());
  if (stream.good()) piece.back() = '\n';
  if (stream.fail() && !stream.bad()) {
    stream.clear();
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return piece;
}

}  // namespace weft::lines
