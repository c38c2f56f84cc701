// The C library's file functions, each of which first asks the injector whether it must fail.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <type_traits>

#include "injector.hpp"

namespace weft::test {
namespace {

using Name = const char*;

Target path(Name name) {
  return {AT_FDCWD, name};
}

Target at(int descriptor, Name name = nullptr) {
  return {descriptor, name};
}

template <class Call>
auto fail_or(const char* kind, Target target, const Call& call) -> decltype(call()) {
  const int error = error_for(kind, target);
  if (error == 0) return call();
  errno = error;
  if constexpr (std::is_pointer_v<decltype(call())>) {
    return nullptr;
  } else {
    return -1;
  }
}

// For the functions that return their error, and leave errno alone.
template <class Call>
int return_or(const char* kind, Target target, const Call& call) {
  const int error = error_for(kind, target);
  return error != 0 ? error : call();
}

// Linux frees a descriptor even when closing it fails.
template <class Call>
int close_and_fail(const char* kind, Target target, const Call& call) {
  const int error = error_for(kind, target);
  const int result = call();
  if (error == 0) return result;
  errno = error;
  return -1;
}

// A killed process loses nothing that is in the page cache, so waiting for the disk would only slow the sweep.
template <class Call>
int fail_or_skip(const char* kind, Target target, const Call& call) {
  return fail_or(kind, target, [&] { return is_watched(target) ? 0 : call(); });
}

}  // namespace

// Only the symbol has the function's name, so the C library's own declaration of it does not matter.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WEFT_REPLACE_WITH(policy, name, kind, Result, parameters, arguments, target)              \
  [[gnu::visibility("default")]] Result replaced_##name parameters __asm__(#name);                \
  Result replaced_##name parameters {                                                             \
    static const auto original = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #name)); \
    return policy(kind, target, [&] { return original arguments; });                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define WEFT_REPLACE(...) WEFT_REPLACE_WITH(fail_or, __VA_ARGS__)
#define WEFT_REPLACE_AND_64(name, ...) WEFT_REPLACE(name, __VA_ARGS__) WEFT_REPLACE(name##64, __VA_ARGS__)

// In the parameters, p and q are paths, and d and e descriptors. The rest are only passed on.
WEFT_REPLACE_AND_64(open, "open", int, (Name p, int a, mode_t b), (p, a, b), path(p))
WEFT_REPLACE_AND_64(openat, "open", int, (int d, Name p, int a, mode_t b), (d, p, a, b), at(d, p))
WEFT_REPLACE_AND_64(creat, "open", int, (Name p, mode_t a), (p, a), path(p))
WEFT_REPLACE_AND_64(fopen, "open", FILE*, (Name p, Name a), (p, a), path(p))
WEFT_REPLACE(__open_2, "open", int, (Name p, int a), (p, a), path(p))
WEFT_REPLACE(__open64_2, "open", int, (Name p, int a), (p, a), path(p))
WEFT_REPLACE(__openat_2, "open", int, (int d, Name p, int a), (d, p, a), at(d, p))
WEFT_REPLACE_WITH(close_and_fail, close, "close", int, (int d), (d), at(d))
WEFT_REPLACE_WITH(close_and_fail, fclose, "close", int, (FILE * file), (file), at(fileno(file)))
WEFT_REPLACE_WITH(close_and_fail, closedir, "close", int, (DIR * folder), (folder), at(dirfd(folder)))

WEFT_REPLACE_AND_64(stat, "stat", int, (Name p, void* a), (p, a), path(p))
WEFT_REPLACE_AND_64(lstat, "stat", int, (Name p, void* a), (p, a), path(p))
WEFT_REPLACE_AND_64(fstatat, "stat", int, (int d, Name p, void* a, int b), (d, p, a, b), at(d, p))
WEFT_REPLACE_AND_64(statfs, "stat", int, (Name p, void* a), (p, a), path(p))
WEFT_REPLACE_AND_64(statvfs, "stat", int, (Name p, void* a), (p, a), path(p))
WEFT_REPLACE(statx, "stat", int, (int d, Name p, int a, unsigned b, void* c), (d, p, a, b, c), at(d, p))
WEFT_REPLACE(access, "stat", int, (Name p, int a), (p, a), path(p))
WEFT_REPLACE(faccessat, "stat", int, (int d, Name p, int a, int b), (d, p, a, b), at(d, p))
WEFT_REPLACE_AND_64(fstat, "fstat", int, (int d, void* a), (d, a), at(d))
WEFT_REPLACE_AND_64(fstatfs, "fstat", int, (int d, void* a), (d, a), at(d))
WEFT_REPLACE_AND_64(lseek, "seek", off_t, (int d, off_t a, int b), (d, a, b), at(d))
WEFT_REPLACE(realpath, "realpath", char*, (Name p, char* a), (p, a), path(p))
WEFT_REPLACE(__realpath_chk, "realpath", char*, (Name p, char* a, size_t b), (p, a, b), path(p))
WEFT_REPLACE(readlink, "realpath", ssize_t, (Name p, char* a, size_t b), (p, a, b), path(p))

WEFT_REPLACE(opendir, "opendir", DIR*, (Name p), (p), path(p))
WEFT_REPLACE(fdopendir, "opendir", DIR*, (int d), (d), at(d))
WEFT_REPLACE_AND_64(readdir, "readdir", void*, (DIR * folder), (folder), at(dirfd(folder)))

WEFT_REPLACE(read, "read", ssize_t, (int d, void* a, size_t b), (d, a, b), at(d))
WEFT_REPLACE(__read_chk, "read", ssize_t, (int d, void* a, size_t b, size_t c), (d, a, b, c), at(d))
WEFT_REPLACE_AND_64(pread, "read", ssize_t, (int d, void* a, size_t b, off_t c), (d, a, b, c), at(d))
WEFT_REPLACE(__pread_chk, "read", ssize_t, (int d, void* a, size_t b, off_t c, size_t n), (d, a, b, c, n), at(d))
WEFT_REPLACE(write, "write", ssize_t, (int d, void* a, size_t b), (d, a, b), at(d))
WEFT_REPLACE(writev, "write", ssize_t, (int d, void* a, int b), (d, a, b), at(d))
WEFT_REPLACE_AND_64(pwrite, "write", ssize_t, (int d, void* a, size_t b, off_t c), (d, a, b, c), at(d))
WEFT_REPLACE_AND_64(sendfile, "write", ssize_t, (int d, int e, void* a, size_t b), (d, e, a, b), at(d))

WEFT_REPLACE_WITH(fail_or_skip, fsync, "sync", int, (int d), (d), at(d))
WEFT_REPLACE_WITH(fail_or_skip, fdatasync, "sync", int, (int d), (d), at(d))
WEFT_REPLACE_WITH(fail_or_skip, sync_file_range, "sync", int, (int d, off_t a, off_t b, int c), (d, a, b, c), at(d))
WEFT_REPLACE_WITH(return_or, posix_fadvise, "advise", int, (int d, off_t a, off_t b, int c), (d, a, b, c), at(d))
WEFT_REPLACE_WITH(return_or, posix_fadvise64, "advise", int, (int d, off_t a, off_t b, int c), (d, a, b, c), at(d))
WEFT_REPLACE_WITH(return_or, posix_fallocate, "allocate", int, (int d, off_t a, off_t b), (d, a, b), at(d))
WEFT_REPLACE_AND_64(fallocate, "allocate", int, (int d, int a, off_t b, off_t c), (d, a, b, c), at(d))
WEFT_REPLACE_AND_64(ftruncate, "truncate", int, (int d, off_t a), (d, a), at(d))
WEFT_REPLACE_AND_64(truncate, "truncate", int, (Name p, off_t a), (p, a), path(p))

// A call with two paths counts for the new one.
WEFT_REPLACE(link, "link", int, (Name p, Name q), (p, q), path(q))
WEFT_REPLACE(linkat, "link", int, (int d, Name p, int e, Name q, int a), (d, p, e, q, a), at(e, q))
WEFT_REPLACE(rename, "rename", int, (Name p, Name q), (p, q), path(q))
WEFT_REPLACE(renameat, "rename", int, (int d, Name p, int e, Name q), (d, p, e, q), at(e, q))
WEFT_REPLACE(renameat2, "rename", int, (int d, Name p, int e, Name q, unsigned a), (d, p, e, q, a), at(e, q))
WEFT_REPLACE(unlink, "remove", int, (Name p), (p), path(p))
WEFT_REPLACE(unlinkat, "remove", int, (int d, Name p, int a), (d, p, a), at(d, p))
WEFT_REPLACE(remove, "remove", int, (Name p), (p), path(p))
WEFT_REPLACE(rmdir, "remove", int, (Name p), (p), path(p))
WEFT_REPLACE(mkdir, "mkdir", int, (Name p, mode_t a), (p, a), path(p))
WEFT_REPLACE(mkdirat, "mkdir", int, (int d, Name p, mode_t a), (d, p, a), at(d, p))
WEFT_REPLACE(utimensat, "touch", int, (int d, Name p, void* a, int b), (d, p, a, b), at(d, p))
WEFT_REPLACE(futimens, "touch", int, (int d, void* a), (d, a), at(d))

}  // namespace weft::test
