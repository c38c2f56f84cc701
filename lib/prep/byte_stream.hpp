#pragma once

#include <cstddef>
#include <span>

namespace weft {

// Bytes that can only be read in order.
class ByteStream {
 public:
  ByteStream() = default;
  virtual ~ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Fills the start of `bytes`, and returns how many. None means the end, and that all before it was sound.
  virtual size_t read(std::span<char> bytes) = 0;
};

}  // namespace weft
