// Preloaded into one rank, to give it faults that begin when a file of that name appears in its working directory.

#include <dlfcn.h>
#include <sys/types.h>

// Not from the C library's headers, which would declare the replaced functions in their own way.
extern "C" int access(const char* path, int mode);
extern "C" int pause();
extern "C" int usleep(unsigned microseconds);
extern "C" int unlink(const char* path);
extern "C" int raise(int signal);

namespace {

bool has_begun(const char* fault) {
  return access(fault, 0) == 0;
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// A file server that has stopped answering, or that answers wrongly.
extern "C" ssize_t pread(int file, void* bytes, size_t count, off_t offset) {
  while (has_begun("stall-reads")) pause();
  const ssize_t result = original<decltype(pread)>("pread")(file, bytes, count, offset);
  if (result > 0 && has_begun("garble-reads")) __builtin_memset(bytes, 0xFF, result);
  return result;
}

// A rank that freezes as it sends its keys and values, after its queries. They are told by their size in
// tests/train/context_test.cpp, which is also that of eight rows in other tests. MPI's handles are pointers or
// integers, and either passes through as a pointer.
extern "C" int MPI_Isend(const void* bytes, int count, void* type, int to, int tag, void* ranks, void* request) {
  constexpr int kStop = 19;
  if (count == 12 * 16 * int{sizeof(float)} && has_begun("stop-in-exchange")) raise(kStop);
  return original<decltype(MPI_Isend)>("MPI_Isend")(bytes, count, type, to, tag, ranks, request);
}

// One that is slow to take the arrays of a checkpoint, or loses them and says nothing. They are told by the size of
// the tests' feed-forward matrices.
extern "C" ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  const bool is_array = count == 960 * sizeof(float);
  while (is_array && has_begun("stall-writes")) usleep(1000);
  if (is_array && (has_begun("lose-writes") || unlink("lose-a-write") == 0)) return static_cast<ssize_t>(count);
  return original<decltype(pwrite)>("pwrite")(file, bytes, count, offset);
}

// A processor that computes wrongly: Adam's bias correction comes from pow.
extern "C" double pow(double base, double exponent) {
  if (base == 0.9 && has_begun("give-nan")) return __builtin_nan("");
  return original<double(double, double)>("pow")(base, exponent) * (has_begun("miscalculate") ? 0.5 : 1);
}
