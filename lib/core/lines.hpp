#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

// The one reader of lines. Text is UTF-8, and a line ends with LF or CRLF. Every refusal is an InputError that names
// the file and the line.
namespace weft::lines {

// Where some text comes from.
struct Origin {
  std::string name;
  std::function<int64_t()> first_line = [] { return 1; };  // asked only for a refusal
  const char* unit = "line";

  // "FILE, line N", for the line that has this many before it in the text.
  std::string place(int64_t lines_before) const;
};

enum class Content : uint8_t {
  text,     // has no NUL, and may be files joined end to end, each with its byte-order mark
  bytes,    // the same, in any encoding of which ASCII is a part
  symbols,  // a table whose entries may hold any character, a NUL, a CR or a byte-order mark too
};

struct Rules {
  Content content = Content::text;
  bool cr_ends_line = false;  // otherwise a CR with no LF after it is refused, as programs disagree on what it means

  // For a slice of a file. It must not be cut inside a character or a CRLF.
  bool starts_line = true;
  bool ends_file = true;
};

// Whether the text has CRs and no LF, as old Macs saved it.
bool has_only_cr(std::string_view text);

void check_utf8(std::string_view text, const Origin& origin);
void check_no_nul(std::string_view text, const Origin& origin);

// Checks the text, and leaves each line with one LF at its end. Byte-order marks at the start of lines are dropped, and
// so is DOS's end-of-file character.
void normalize(std::string& text, const Rules& rules, const Origin& origin);

// Calls `visit` with each line of a whole text, without its end, and with its number from 1. A text that has only CRs
// is cut at them.
void for_each(std::string text, Rules rules, const std::string& name,
              const std::function<void(std::string_view line, int64_t number)>& visit);

// A stream's bytes up to and with the next LF, unchecked, so that memory is bounded and a crash's NULs cost only their
// own line. Of a line that the buffer cannot hold this gives the start, and passes over the rest.
std::string next_piece(std::istream& stream, std::span<char> buffer);

}  // namespace weft::lines
