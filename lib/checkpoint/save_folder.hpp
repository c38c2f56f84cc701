#pragma once

#include <optional>

#include "checkpoint/lease.hpp"
#include "comm/mesh.hpp"

namespace weft {

// The --save-dir, which may be one shared folder or a private one on each host. In each distinct folder, the first
// group that sees it from all its ranks writes the checkpoints, and that group's first rank keeps the folder.
class SaveFolder {
 public:
  // Collective. Creates and claims the folder, and finds out who shares it. Throws if it cannot be written, another
  // job holds it, or no group has a folder in common.
  SaveFolder(Path path, const Mesh& mesh);

  const Path& path() const { return path_; }
  int64_t copies() const { return copies_; }  // how many distinct folders get a checkpoint
  bool group_writes() const { return group_writes_; }
  std::optional<int> writing_group() const { return writing_group_; }  // in the folder that this whole group sees
  bool is_keeper() const { return lease_.has_value(); }

  // For the keeper. Gives a finished file its names, each atomically: `names` are links to it, where links exist.
  void publish(const Path& temporary, const std::vector<std::string>& names) const;

  // The same on all ranks, and unlike that of any other job.
  Path temporary(const std::string& purpose) const;
  void remove_own_temporaries() const;

  // For the keeper. Moves the checkpoints that were saved after this time into a new subfolder, and says so.
  void abandon_later_than(int64_t saved_at) const;

 private:
  void remove_temporaries(const std::string& prefix) const;

  Path path_;
  uint64_t job_key_ = 0;
  int64_t copies_ = 0;
  bool group_writes_ = false;
  std::optional<int> writing_group_;
  std::optional<Lease> lease_;
};

// Collective. Creates the folder, and returns the lowest rank that sees the same one as this rank. Throws if it cannot
// be written. `job_key` is from shared_random().
int64_t discover_folder(const Path& path, const World& world, uint64_t job_key);

// Collective. A random number that all ranks share.
uint64_t shared_random(const World& world);

}  // namespace weft
