#include "data/destination.hpp"

#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "core/folder.hpp"
#include "core/hash.hpp"

namespace weft {

namespace fs = std::filesystem;

Destination::Destination(const World& world, Path folder, std::vector<std::string> names)
    : world_(world), folder_(std::move(folder)), names_(std::move(names)) {
  const uint64_t tag = keyed_random(::getpid(), std::chrono::system_clock::now().time_since_epoch().count());
  tag_ = world_.all().broadcast(fmt::format("{:08x}", tag >> 32), 0);
  const Path probe = temporary(names_.front());
  try {
    world_.on_root([&] {
      refuse_existing();
      std::error_code error;
      made_folder_ = fs::create_directories(folder_, error);
      if (!error && ::access(folder_.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
      if (error)
        throw InputError("cannot write to {}: {}. Choose another --destdir.", folder_.string(), error.message());
      const File created(probe, File::Mode::create);
    });
    world_.together([&] {
      if (::access(probe.c_str(), W_OK) == 0) return;
      throw InputError(
          "{} is not the folder that rank 0 sees. Choose a shared --destdir, or run weft prep on one host.",
          folder_.string());
    });
  } catch (...) {
    clean_up();
    throw;
  }
}

Destination::~Destination() {
  clean_up();
}

Path Destination::temporary(const std::string& name) const {
  return folder_ / fmt::format("{}.{}.partial", name, tag_);
}

void Destination::write(const std::string& name, std::string_view contents) const {
  world_.on_root([&] {
    const File file(temporary(name), File::Mode::create);
    file.write_at(0, std::as_bytes(std::span(contents)));
    file.sync();
  });
}

Path Destination::scratch() {
  return temporary(std::to_string(scratch_files_++));
}

void Destination::commit() const {
  world_.on_root([&] {
    refuse_existing();
    for (const std::string& name : names_) rename_durably(temporary(name), folder_ / name);
  });
}

void Destination::refuse_existing() const {
  for (const std::string& name : names_) {
    std::error_code ignored;
    if (!fs::exists(fs::symlink_status(folder_ / name, ignored))) continue;
    throw InputError("{} already exists. Remove it, or choose another --destdir.", (folder_ / name).string());
  }
}

void Destination::clean_up() const {
  if (!world_.is_root()) return;
  for (const std::string& name : names_) ::unlink(temporary(name).c_str());
  for (int64_t number = 0; number < scratch_files_; ++number) ::unlink(temporary(std::to_string(number)).c_str());
  if (made_folder_) ::rmdir(folder_.c_str());  // fails unless it is empty
}

}  // namespace weft
