#include "tokenize/sentencepiece_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "core/error.hpp"

namespace weft::sentencepiece_model {
namespace {

// The library has room for so many keys that begin one text: of a table of replacements, and of user-defined symbols.
constexpr int kMostNestedRules = 32;
constexpr size_t kMostNestedSymbols = 64;

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// A double array, in which the unit at `base ^ byte` is a node's child if its label is that byte. A child's place and
// its offset give its own base, where a leaf has the place of its text. Nodes may share a base.
bool is_sound_trie(const std::vector<uint32_t>& units, size_t text_bytes) {
  constexpr uint32_t kIsLeaf = 0x80000000;
  constexpr int kLongestKey = 256;
  const auto base_of = [&](size_t at) { return at ^ ((units[at] >> 10) << ((units[at] & 0x200) >> 6)); };
  if (base_of(0) >= units.size()) return false;
  std::vector<int> keys_before(units.size(), -1);  // by base: the most on a way to it
  keys_before[base_of(0)] = 0;
  for (int round = 0; round <= kLongestKey; ++round) {
    bool has_grown = false;
    for (size_t at = 0; at < units.size(); ++at) {
      const int before = keys_before[at ^ (units[at] & 0xFF)];
      if ((units[at] & kIsLeaf) != 0 || before < 0) continue;
      const bool ends_key = (units[at] & 0x100) != 0;
      const int keys = before + (ends_key ? 1 : 0);
      const size_t base = base_of(at);
      if (base >= units.size() || keys > kMostNestedRules) return false;
      if (ends_key && (units[base] & ~kIsLeaf) >= text_bytes) return false;
      has_grown |= keys > keys_before[base];
      keys_before[base] = std::max(keys_before[base], keys);
    }
    if (!has_grown) return true;
  }
  return false;
}

// The size of a trie, the trie in blocks of 256 units, and texts that end with NUL.
bool is_sound_charsmap(std::string_view table) {
  uint32_t size = 0;
  if (table.size() <= sizeof size) return table.empty();
  std::memcpy(&size, table.data(), sizeof size);
  table.remove_prefix(sizeof size);
  if (size == 0 || size % (256 * sizeof size) != 0 || size >= table.size() || table.back() != '\0') return false;
  std::vector<uint32_t> units(size / sizeof size);
  std::memcpy(units.data(), table.data(), size);
  return is_sound_trie(units, table.size() - size);
}

size_t deepest_nesting(std::vector<std::string_view> symbols) {
  std::ranges::sort(symbols);
  std::vector<std::string_view> prefixes;
  size_t deepest = 0;
  for (const std::string_view symbol : symbols) {
    while (!prefixes.empty() && !symbol.starts_with(prefixes.back())) prefixes.pop_back();
    prefixes.push_back(symbol);
    deepest = std::max(deepest, prefixes.size());
  }
  return deepest;
}

}  // namespace

Message::Message(std::string_view bytes) {
  enum WireType : uint8_t { kVarint, kEightBytes, kSized, kFourBytes = 5 };
  while (!bytes.empty()) {
    const uint64_t key = take_varint(bytes).value_or(UINT64_MAX);
    if (key > UINT32_MAX) return;
    const uint64_t field = key >> 3;
    const uint64_t type = key & 7;
    std::optional<uint64_t> number;
    if (type == kVarint || type == kSized) number = take_varint(bytes);
    if (type == kFourBytes || type == kEightBytes) number = type == kFourBytes ? 4 : 8;
    if (!number || (type != kVarint && *number > bytes.size())) return;
    if (type == kVarint) numbers_[field] = *number;
    if (type == kFourBytes) std::memcpy(&reals_[field], bytes.data(), sizeof(float));
    if (type == kSized) parts_[field].push_back(bytes.substr(0, *number));
    if (type != kVarint) bytes.remove_prefix(*number);
  }
  is_whole_ = true;
}

uint64_t Message::number(uint64_t field, uint64_t usual) const {
  return numbers_.contains(field) ? numbers_.at(field) : usual;
}

float Message::real(uint64_t field) const {
  return reals_.contains(field) ? reals_.at(field) : 0;
}

std::string_view Message::part(uint64_t field) const {
  return parts(field).empty() ? "" : parts(field).back();
}

const std::vector<std::string_view>& Message::parts(uint64_t field) const {
  static const std::vector<std::string_view> none;
  return parts_.contains(field) ? parts_.at(field) : none;
}

void refuse_foreign(const std::string& name) {
  throw InputError("{} is not a SentencePiece model. Give the .model file, not the .vocab.", name);
}

void check_tables(std::string_view model, const std::string& name) {
  const auto open = [&](std::string_view bytes) {
    Message message(bytes);
    if (!message.is_whole()) refuse_foreign(name);
    return message;
  };
  const auto require = [&](bool holds, const char* fault) {
    if (!holds) throw InputError("{} is a damaged SentencePiece model: {}. Copy it again.", name, fault);
  };
  const Message whole = open(model);
  for (const ModelField field : {kNormalizerSpec, kDenormalizerSpec}) {
    for (const std::string_view spec : whole.parts(field))
      require(is_sound_charsmap(open(spec).part(kCharsmap)), "its table of replacements leads nowhere");
  }
  uint64_t type = kUnigram;
  for (const std::string_view spec : whole.parts(kTrainerSpec)) type = open(spec).number(kModelType, type);

  std::vector<std::string_view> user_defined;
  for (const std::string_view bytes : whole.parts(kPieces)) {
    const Message piece = open(bytes);
    const uint64_t kind = piece.number(kType, kNormal);
    if (kind == kUserDefined) user_defined.push_back(piece.part(kText));
    require(kind >= kNormal && kind <= kByte, "a piece is of no known type");
    require(!std::isnan(piece.real(kScore)), "a piece's score is not a number");
    // Tries end their keys there. A BPE model has one only for its user-defined symbols.
    const bool has_nul = piece.part(kText).find('\0') != std::string_view::npos;
    require(!has_nul || (type == kBpe && kind != kUserDefined), "a piece has a NUL byte");
  }
  require(deepest_nesting(user_defined) <= kMostNestedSymbols, "more than 64 user-defined symbols begin one another");
}

}  // namespace weft::sentencepiece_model
