#pragma once

#include <array>
#include <memory>

#include "core/file.hpp"
#include "prep/byte_stream.hpp"

namespace weft {

inline constexpr std::array kPackedEndings{".gz", ".zst", ".xz", ".bz2"};

bool is_packed(const Path& path);

// The contents of such a file, of any number of members, in constant memory. The ending of `name` tells the format.
// Reading throws InputError if the file is damaged or truncated.
std::unique_ptr<ByteStream> unpack(File file, const Path& name);

}  // namespace weft
