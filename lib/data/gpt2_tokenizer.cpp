#include "data/gpt2_tokenizer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Numbered by id.
StringTable read_symbols(const NamedText& encoder) {
  limits::check_json(encoder.text, encoder.name);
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

}  // namespace

Gpt2Tokenizer::Gpt2Tokenizer(const NamedText& encoder_json, const NamedText& vocab_bpe)
    : pairs_(read_symbols(encoder_json)), eos_id_(pairs_.symbols().find("<|endoftext|>")) {
  if (eos_id_ == StringTable::kAbsent || !pairs_.has_all_bytes()) {
    throw InputError("{} lacks {}. Give GPT-2's encoder.json.", encoder_json.name,
                     eos_id_ == StringTable::kAbsent ? "<|endoftext|>" : "some of the 256 bytes");
  }
  read_merges(vocab_bpe, encoder_json.name);
}

void Gpt2Tokenizer::read_merges(const NamedText& vocab_bpe, const std::string& encoder_name) {
  const auto add_merge = [&](std::string_view whole_line, int64_t number) {
    const std::string_view line = trim(whole_line);
    if ((number == 1 && line.starts_with("#version")) || line.empty()) return;
    const size_t space = std::min(line.find(' '), line.size());
    if (!pairs_.add_merge(line.substr(0, space), trim(line.substr(space)))) {
      throw InputError("{}, line {}: expected two symbols of {} that merge into a third. Give the vocab.bpe for it.",
                       vocab_bpe.name, number, encoder_name);
    }
  };
  lines::for_each(std::string(vocab_bpe.text), {.content = lines::Content::symbols}, vocab_bpe.name, add_merge);

  // A list that was cut short would give other ids in silence. Only special tokens may be left that no merge makes.
  const StringTable& symbols = pairs_.symbols();
  std::vector<bool> made(symbols.size());
  for (const int32_t id : pairs_.merged_ids()) made[id] = true;
  for (int32_t id = 0; id < symbols.size(); ++id) {
    if (made[id]) continue;
    const std::string bytes = pairs_.bytes_of(id);
    if (bytes.size() == 1 || bytes.starts_with('<') || bytes.starts_with('[')) continue;
    throw InputError("{} is truncated or does not belong to {}: no merge makes '{}'. Copy both again.", vocab_bpe.name,
                     encoder_name, symbols[id]);
  }
}

void Gpt2Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids) {
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = splitter_.end_of_piece(text, begin);
    pairs_.encode({text.data() + begin, end - begin}, ids);
  }
}

std::string Gpt2Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    // A model may have more ids than its tokenizer.
    if (id < pairs_.symbols().size()) text += id == eos_id_ ? "\n" : pairs_.bytes_of(id);
  }
  return text;
}

}  // namespace weft
