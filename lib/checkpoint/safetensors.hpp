#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

namespace weft {

// Reads ranges of the tensors in a .safetensors file. Whatever is wrong with the file is an InputError.
class Safetensors {
 public:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    Range bytes;  // in the file
  };

  explicit Safetensors(const Path& path);

  const Path& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // From F32, F16 or BF16.
  void read(const std::string& name, int64_t first, std::span<float> values) const;

 private:
  File file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace weft
