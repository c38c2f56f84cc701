#pragma once

#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "tokenize/string_table.hpp"

// What the readers of tokenizers' JSON files share.
namespace weft {

// Throws InputError, which says where the text stops being JSON.
nlohmann::json parse_object(std::string_view text, const std::string& name);

// The keys of an object of symbols and ids, numbered by id. `refuse` must throw: it is given a symbol whose id is
// repeated or out of range.
template <class Refuse>
StringTable symbols_by_id(const nlohmann::json& vocabulary, const Refuse& refuse) {
  std::vector<const std::string*> by_id(vocabulary.size());
  for (auto entry = vocabulary.begin(); entry != vocabulary.end(); ++entry) {
    const uint64_t id = entry->is_number_unsigned() ? entry->get<uint64_t>() : UINT64_MAX;
    if (id >= by_id.size() || by_id[id] != nullptr) refuse(entry.key());
    by_id[id] = &entry.key();
  }
  StringTable symbols;
  for (const std::string* symbol : by_id) symbols.insert(*symbol);
  return symbols;
}

}  // namespace weft
