#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "core/file.hpp"

namespace weft {

// A claim on a folder that needs no file locks: the file weft.lease, which names its holder and is refreshed while the
// holder lives. The claim of a dead process on this host is free at once; one from another host, when it has not been
// refreshed for `term`.
class Lease {
 public:
  // Throws InputError if another job holds the folder. May wait up to `term` to learn that.
  explicit Lease(const Path& folder, std::chrono::milliseconds term = std::chrono::seconds(30));
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  // Throws if another job has taken over, as it may when this one was suspended for long.
  void check_held() const;

 private:
  bool held() const;
  bool try_claim() const;
  void evict_if_dead() const;

  Path path_;
  std::chrono::milliseconds term_;
  std::string claim_;
  std::jthread refresher_;
};

}  // namespace weft
