#include "data/gpt2_tokenizer.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <nlohmann/json.hpp>

#include "core/text.hpp"

namespace weft {
namespace {

// The cache starts afresh at either limit, which bounds it to about 50 MiB.
constexpr int32_t kCachePieces = 500'000;
constexpr int64_t kCacheBytes = int64_t{6} << 20;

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
std::string bytes_of(std::string_view symbol) {
  std::string bytes;
  for (size_t at = 0; at < symbol.size();) {
    const unicode::Character character = unicode::decode(symbol, at);
    if (character.code >= kByteOfCharacter.size() || kByteOfCharacter[character.code] < 0) return "";
    bytes += static_cast<char>(kByteOfCharacter[character.code]);
    at += character.bytes;
  }
  return bytes;
}

// Numbered by id.
StringTable read_symbols(const NamedText& encoder) {
  const auto json = nlohmann::json::parse(encoder.text, nullptr, false);
  if (!json.is_object()) {
    throw InputError("{} is not a JSON object of symbols and ids. Give GPT-2's encoder.json.", encoder.name);
  }
  std::vector<const std::string*> by_id(json.size());
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    const uint64_t id = entry->is_number_unsigned() ? entry->get<uint64_t>() : UINT64_MAX;
    if (id >= by_id.size() || by_id[id] != nullptr) {
      throw InputError("{}: '{}' needs an id of its own below {}. Give GPT-2's encoder.json.", encoder.name,
                       entry.key(), by_id.size());
    }
    by_id[id] = &entry.key();
  }
  StringTable symbols;
  for (const std::string* symbol : by_id) symbols.insert(*symbol);
  return symbols;
}

std::array<char, 8> pair_key(int32_t left, int32_t right) {
  return std::bit_cast<std::array<char, 8>>(std::array{left, right});
}

}  // namespace

Gpt2Tokenizer::Gpt2Tokenizer(const NamedText& encoder_json, const NamedText& vocab_bpe) {
  const StringTable symbols = read_symbols(encoder_json);
  id_of_byte_.fill(StringTable::kAbsent);
  for (int32_t id = 0; id < symbols.size(); ++id) {
    const std::string bytes = bytes_of(symbols[id]);
    if (bytes.size() == 1) id_of_byte_[static_cast<unsigned char>(bytes[0])] = id;
    bytes_of_id_.emplace_back(bytes.empty() ? symbols[id] : bytes);
  }
  eos_id_ = symbols.find("<|endoftext|>");
  if (eos_id_ == StringTable::kAbsent || std::ranges::count(id_of_byte_, StringTable::kAbsent) > 0) {
    throw InputError("{} lacks {}. Give GPT-2's encoder.json.", encoder_json.name,
                     eos_id_ == StringTable::kAbsent ? "<|endoftext|>" : "some of the 256 bytes");
  }
  read_merges(vocab_bpe, symbols, encoder_json.name);
}

void Gpt2Tokenizer::read_merges(const NamedText& vocab_bpe, const StringTable& symbols,
                                const std::string& encoder_name) {
  std::string_view text = vocab_bpe.text;
  if (text.starts_with(unicode::kByteOrderMark)) text.remove_prefix(unicode::kByteOrderMark.size());
  int64_t number = 0;
  for (const std::string& raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    if ((++number == 1 && line.starts_with("#version")) || line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size());
    const std::string_view left = line.substr(0, space);
    const std::string_view right = trim(line.substr(space));
    const std::array ids{symbols.find(left), symbols.find(right), symbols.find(std::string(left).append(right))};
    if (right.empty() || std::ranges::count(ids, StringTable::kAbsent) > 0) {
      throw InputError("{}, line {}: expected two symbols of {} that merge into a third. Give the vocab.bpe for it.",
                       vocab_bpe.name, number, encoder_name);
    }
    const auto key = pair_key(ids[0], ids[1]);
    if (pairs_.insert({key.data(), key.size()}) == std::ssize(merged_id_)) merged_id_.push_back(ids[2]);
  }

  // A list that was cut short would give other ids in silence. Only special tokens may be left that no merge makes.
  std::vector<bool> made(symbols.size());
  for (const int32_t id : merged_id_) made[id] = true;
  for (int32_t id = 0; id < symbols.size(); ++id) {
    const std::string& bytes = bytes_of_id_[id];
    if (made[id] || bytes.size() == 1 || bytes.starts_with('<') || bytes.starts_with('[')) continue;
    throw InputError("{} is truncated or does not belong to {}: no merge makes '{}'. Copy both again.", vocab_bpe.name,
                     encoder_name, symbols[id]);
  }
}

int32_t Gpt2Tokenizer::rank_of(int32_t left, int32_t right) const {
  const auto key = pair_key(left, right);
  return pairs_.find({key.data(), key.size()});
}

// Merges the pair of lowest rank, leftmost first, until none is left. The heap keeps a long piece at n log n.
void Gpt2Tokenizer::merge(std::string_view piece, std::vector<int32_t>& ids) {
  const auto size = checked_cast<int32_t>(piece.size());
  parts_.resize(size);
  for (int32_t at = 0; at < size; ++at)
    parts_[at] = {id_of_byte_[static_cast<unsigned char>(piece[at])], at - 1, at + 1};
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

void Gpt2Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids) {
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = splitter_.end_of_piece(text, begin);
    const std::string_view piece(text.data() + begin, end - begin);
    int32_t entry = cache_.pieces.find(piece);
    if (entry == StringTable::kAbsent) {
      if (cache_.pieces.size() >= kCachePieces || cache_.pieces.bytes() >= kCacheBytes) cache_ = {};
      merge(piece, cache_.ids);
      cache_.starts.push_back(static_cast<uint32_t>(cache_.ids.size()));
      entry = cache_.pieces.insert(piece);
    }
    for (uint32_t at = cache_.starts[entry]; at < cache_.starts[entry + 1]; ++at) ids.push_back(cache_.ids[at]);
  }
}

std::string Gpt2Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    // A model may have more ids than its tokenizer.
    if (id < std::ssize(bytes_of_id_)) text += id == eos_id_ ? "\n" : bytes_of_id_.at(id);
  }
  return text;
}

}  // namespace weft
