#pragma once

#include "prep/text_file.hpp"

namespace weft {

// The file in parts that are read side by side.
std::vector<TextFile> parquet_parts(const TextFile& file, const std::optional<std::string>& column);

// The rows of one part as JSON Lines, in which a null row is an empty line. They come from the program weft-parquet,
// which lies beside this one if the build found Arrow. Its absence and every fault of the file are InputErrors.
std::unique_ptr<ByteStream> read_parquet(const TextFile& file);

}  // namespace weft
