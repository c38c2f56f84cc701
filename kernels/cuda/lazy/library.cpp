#include "kernels/cuda/lazy/library.hpp"

#include <dlfcn.h>

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace weft::lazy {
namespace {

std::vector<std::pair<Library*, const char*>>& declared() {
  static std::vector<std::pair<Library*, const char*>> functions;
  return functions;
}

}  // namespace

void* Library::find(const char* function) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (handle_ == nullptr) handle_ = dlopen(file_, RTLD_LAZY);
  if (handle_ == nullptr) {
    const std::string why = dlerror();
    handle_ = dlopen(fmt::format("{}/{}", folder_, file_).c_str(), RTLD_LAZY);
    if (handle_ == nullptr) throw Error("cannot load {} ({}). Add its folder to LD_LIBRARY_PATH.", file_, why);
  }
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    throw Error("{} lacks {}. Put the version that Weft was built with on LD_LIBRARY_PATH.", file_, function);
  }
  return address;
}

bool Library::declare(const char* function) {
  declared().emplace_back(this, function);
  return true;
}

int check_all() {
  for (const auto& [library, function] : declared()) library->find(function);
  return static_cast<int>(declared().size());
}

}  // namespace weft::lazy
