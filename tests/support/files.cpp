#include "support/files.hpp"

#include <cstdlib>
#include <fstream>

namespace weft::test {

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "weft-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot create {}", name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) throw Error("cannot write {}", path.string());
}

std::string environment(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::filesystem::path source_dir() {
  return environment("WEFT_SOURCE_DIR", std::filesystem::current_path());
}

std::filesystem::path shared_dir() {
  return environment("WEFT_SHARED_DIR", source_dir().parent_path() / "shared");
}

}  // namespace weft::test
