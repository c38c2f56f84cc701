#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"

// Random bytes in an HDF5 file would test the library. Edits through the library keep the file valid, and test Weft.
namespace weft::fuzz {

// Takes `script` for a list of edits to these objects and their attributes: other types, shapes, layouts and values,
// and links or storage that lead to the Outside.
void edit_hdf5(const Path& file, std::string_view script, const std::vector<std::string>& objects,
               const std::vector<std::string>& attributes);

// A file beside the one under test, which Weft was not given.
class Outside {
 public:
  explicit Outside(std::string_view contents);

  // From here on, it is a finding if the file is opened.
  void forbid();
  ~Outside();

 private:
  bool was_opened() const;

  bool forbidden_ = false;
};

}  // namespace weft::fuzz
