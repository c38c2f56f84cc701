#pragma once

#include <set>

#include "interop/model_file.hpp"

namespace weft {

// Reads a model through in one process, and checks it. An adapter is added to the matrices of its base. Only one
// module's A and B are held at a time.
class ExportedWeights {
 public:
  ExportedWeights(const Path& path, const Path& base_model);

  const ModelFile& file() const { return file_; }

  // Whole rows. Throws InputError if a value is not finite.
  void read(const Parameter& parameter, int64_t first, std::span<float> values);

  // Once each element has been read once: of the adapter alone, or else of the model without it.
  void verify(bool with_base) const;

  // Reads the base only to verify it.
  void check_base() const;

 private:
  void read_stored(const Parameter& parameter, int64_t first, std::span<float> values);
  void hold(std::vector<float>& values, const std::string& name);
  void add_adapter(const std::string& module, int64_t first_row, std::span<float> values);

  ModelFile file_;
  std::map<std::string, Parameter> adapter_;  // by name
  std::string held_module_;
  std::vector<float> a_;
  std::vector<float> b_;
  std::set<std::string> summed_;  // of the adapter, in which modules may share an A
  uint64_t own_checksum_ = 0;
  uint64_t base_checksum_ = 0;
};

}  // namespace weft
