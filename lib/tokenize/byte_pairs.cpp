#include "tokenize/byte_pairs.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "tokenize/white_space.hpp"

namespace weft {
namespace {

// GPT-2's files spell each byte as a visible character: itself if it is one in Latin-1, or else U+0100 onwards.
constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  size_t spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[byte] = visible ? byte : -1;
    if (!visible) bytes[spare++] = byte;
  }
  return bytes;
}();

// Empty unless every character spells a byte.
std::string spelt_by(std::string_view symbol) {
  std::string bytes;
  for (size_t at = 0; at < symbol.size();) {
    const unicode::Character character = unicode::decode(symbol, at);
    if (character.code >= kByteOfCharacter.size() || kByteOfCharacter[character.code] < 0) return "";
    bytes += static_cast<char>(kByteOfCharacter[character.code]);
    at += character.bytes;
  }
  return bytes;
}

// Of the character that ends at text[at].
int32_t id_before(const StringTable& symbols, std::string_view text, size_t at) {
  return symbols.find(text.substr(0, at).substr(at - last_character(text.substr(0, at)).bytes));
}

std::array<char, 8> pair_key(int32_t left, int32_t right) {
  return std::bit_cast<std::array<char, 8>>(std::array{left, right});
}

}  // namespace

std::string byte_level_symbol(std::string_view bytes) {
  std::string symbol;
  for (const char byte : bytes) {
    const auto code = std::ranges::find(kByteOfCharacter, static_cast<unsigned char>(byte)) - kByteOfCharacter.begin();
    if (code >= 0x80) symbol += static_cast<char>(0xC0 | code >> 6);
    symbol += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return symbol;
}

BytePairs::BytePairs(StringTable symbols, bool whole_pieces, const std::optional<Fallback>& fallback)
    : symbols_(std::move(symbols)), whole_pieces_(whole_pieces), fallback_(fallback) {
  for (size_t byte = 0; byte < id_of_byte_.size(); ++byte) {
    id_of_byte_[byte] = symbols_.find(byte_level_symbol(std::string(1, static_cast<char>(byte))));
  }
  if (!fallback_ || whole_pieces_ || symbols_.find(kWordStart) == StringTable::kAbsent) return;
  joins_next_word_.resize(symbols_.size());
  for (int32_t id = 0; id < symbols_.size(); ++id) {
    const std::string_view symbol = symbols_[id];
    for (size_t at = symbol.find(kWordStart, 1); at != std::string_view::npos; at = symbol.find(kWordStart, at + 1)) {
      const int32_t before = id_before(symbols_, symbol, at);
      if (before != StringTable::kAbsent) joins_next_word_[before] = true;
    }
  }
}

std::string BytePairs::bytes_of(int32_t id) const {
  if (id < 0 || id >= symbols_.size()) throw Error("a vocabulary of {} has no id {}", symbols_.size(), id);
  const std::string bytes = spelt_by(symbols_[id]);
  return bytes.empty() ? std::string(symbols_[id]) : bytes;
}

bool BytePairs::has_all_bytes() const {
  return std::ranges::count(id_of_byte_, StringTable::kAbsent) == 0;
}

bool BytePairs::add_merge(std::string_view left, std::string_view right) {
  const std::array ids{symbols_.find(left), symbols_.find(right), symbols_.find(std::string(left).append(right))};
  if (left.empty() || right.empty() || std::ranges::count(ids, StringTable::kAbsent) > 0) return false;
  const auto key = pair_key(ids[0], ids[1]);
  if (pairs_.insert({key.data(), key.size()}) == std::ssize(merged_id_)) merged_id_.push_back(ids[2]);
  return true;
}

void BytePairs::encode_words(std::string_view text, std::vector<int32_t>& ids) {
  size_t begin = 0;
  for (size_t at = joins_next_word_.empty() ? text.size() : text.find(kWordStart, 1); at < text.size();
       at = text.find(kWordStart, at + 1)) {
    const int32_t before = id_before(symbols_, text, at);
    if (before == StringTable::kAbsent || joins_next_word_[before]) continue;
    encode(text.substr(begin, at - begin), ids);
    begin = at;
  }
  encode(text.substr(begin), ids);
}

void BytePairs::encode_anew(std::string_view piece, std::vector<int32_t>& ids) {
  const int32_t whole = whole_pieces_ ? id_of_whole(piece) : StringTable::kAbsent;
  if (whole != StringTable::kAbsent) return ids.push_back(whole);
  const size_t first = ids.size();
  spell(piece, ids);
  merge(ids, first);
}

// Appends the ids of its bytes or characters.
void BytePairs::spell(std::string_view piece, std::vector<int32_t>& ids) const {
  if (!fallback_) {
    for (const char byte : piece) {
      const int32_t id = id_of_byte_[static_cast<unsigned char>(byte)];
      if (id != StringTable::kAbsent) ids.push_back(id);
    }
    return;
  }
  bool owes_unk = false;  // as in the tokenizers library, it comes after any bytes that follow
  for (size_t at = 0; at < piece.size();) {
    const std::string_view character = piece.substr(at, unicode::decode(piece, at).bytes);
    at += character.size();
    const int32_t id = symbols_.find(character);
    const bool is_known = id != StringTable::kAbsent;
    if (!is_known && fallback_->spell(character, symbols_, ids)) continue;
    if (owes_unk && (is_known || !fallback_->fuses)) ids.push_back(fallback_->unk_id);
    if (is_known) ids.push_back(id);
    owes_unk = !is_known && fallback_->unk_id != StringTable::kAbsent;
  }
  if (owes_unk) ids.push_back(fallback_->unk_id);
}

int32_t BytePairs::id_of_whole(std::string_view piece) const {
  if (fallback_) return symbols_.find(piece);
  std::string symbol;
  for (const char byte : piece) {
    const int32_t id = id_of_byte_[static_cast<unsigned char>(byte)];
    if (id == StringTable::kAbsent) return id;
    symbol += symbols_[id];
  }
  return symbols_.find(symbol);
}

int32_t BytePairs::rank_of(int32_t left, int32_t right) const {
  const auto key = pair_key(left, right);
  return pairs_.find({key.data(), key.size()});
}

// From ids[first] on, merges the pair of lowest rank, leftmost first, until none is left. The heap keeps a long piece
// at n log n.
void BytePairs::merge(std::vector<int32_t>& ids, size_t first) {
  parts_.clear();
  const auto size = checked_cast<int32_t>(ids.size() - first);
  for (int32_t at = 0; at < size; ++at) parts_.push_back({ids[first + at], at - 1, at + 1});
  ids.resize(first);
  const auto rank_at = [&](int32_t at) {
    return at < 0 || parts_[at].next == size ? StringTable::kAbsent
                                             : rank_of(parts_[at].id, parts_[parts_[at].next].id);
  };
  const auto propose = [&](int32_t at) {
    const int32_t rank = rank_at(at);
    if (rank == StringTable::kAbsent) return;
    candidates_.push_back(static_cast<uint64_t>(rank) << 32 | static_cast<uint32_t>(at));
    std::push_heap(candidates_.begin(), candidates_.end(), std::greater<>());
  };
  for (int32_t at = 0; at < size; ++at) propose(at);
  while (!candidates_.empty()) {
    std::pop_heap(candidates_.begin(), candidates_.end(), std::greater<>());
    const auto rank = static_cast<int32_t>(candidates_.back() >> 32);
    const auto at = static_cast<int32_t>(candidates_.back() & UINT32_MAX);
    candidates_.pop_back();
    Part& left = parts_[at];
    if (left.id < 0 || rank_at(at) != rank) continue;  // one of the two has changed since
    Part& right = parts_[left.next];
    left.id = merged_id_[rank];
    left.next = right.next;
    right.id = -1;
    if (left.next < size) parts_[left.next].previous = at;
    propose(left.previous);
    propose(at);
  }
  for (int32_t at = 0; at < size; at = parts_[at].next) ids.push_back(parts_[at].id);
}

}  // namespace weft
