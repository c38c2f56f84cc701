#include <cstdlib>
#include <fstream>

#include "emulated_cuda/internal.hpp"

namespace weft::emulated {

// Ranks may share the file, so each line is appended in one write.
void trace(std::string_view name, std::int64_t bytes_read, std::int64_t bytes_written) {
  static const char* const path = std::getenv("WEFT_EMULATOR_TRACE_FILE");
  if (path == nullptr) return;
  const auto held = lock();
  static auto& file = *new std::ofstream(path, std::ios::app);
  int ordinal = 0;
  cudaGetDevice(&ordinal);
  file << ordinal << ' ' << name << ' ' << bytes_read << ' ' << bytes_written << '\n' << std::flush;
  if (!file) fail(std::string("cannot write the trace to ") + path);
}

}  // namespace weft::emulated
