#include "kernels/cpu/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>

namespace weft::cpu {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

}  // namespace

Buffer allocate_host(int64_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kBufferAlignment, std::max<int64_t>(bytes, 1)) != 0) {
    throw Error("out of memory: cannot allocate {} bytes. Use smaller micro-batches, or more shards", bytes);
  }
  // Only whole pages, so that resident memory stays within the plan. A refusal costs nothing but speed.
  if (huge) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), [](std::byte* pointer) { std::free(pointer); }};
}

}  // namespace weft::cpu
