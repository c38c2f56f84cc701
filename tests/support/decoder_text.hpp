#pragma once

#include <nlohmann/json.hpp>

#include "support/files.hpp"

namespace weft::test {

// Writes the text on which the models of tests/interop/decoders were recorded, and its dictionary. Returns the command
// that makes the folder `data` of them.
inline std::string write_decoder_text(const Path& folder) {
  const auto cases = nlohmann::json::parse(read_file(source_dir() / "tests/interop/decoders/cases.json"));
  std::string dictionary;
  for (const char word : cases["words"].get<std::string>()) dictionary += fmt::format("{} 1\n", word);
  write_file(folder / "dict.txt", dictionary);
  write_file(folder / "text", cases["text"].get<std::string>() + "\n");
  return "prep --only-source --trainpref text --srcdict dict.txt --destdir data";
}

}  // namespace weft::test
