#pragma once

#include <optional>
#include <set>

#include "checkpoint/reader.hpp"

namespace weft {

// A checkpoint that one group can read, as all ranks know it.
struct FoundCheckpoint {
  int group = 0;
  Path path;  // as that group's first rank sees it
  CheckpointHeader header;
};

// Finds the checkpoint to resume from, in whichever host's folder it lies, and brings it to all replicas over MPI. All
// member functions are collective.
class CheckpointFinder {
 public:
  // `searches` is set on the first rank of one group for each distinct folder.
  CheckpointFinder(const Mesh& mesh, Path folder, bool searches)
      : mesh_(mesh), folder_(std::move(folder)), searches_(searches) {}

  // The newest one that is not known to be damaged. Throws if they belong to different runs.
  std::optional<FoundCheckpoint> newest();

  // Where newest() found none: throws if that is because all are damaged.
  void refuse_damage() const;

  // The one at `path`. Throws if no group can read it.
  FoundCheckpoint at(const Path& path) const;

  // Fills the first `arrays.size()` arrays on all ranks. Throws SharedError if it is damaged.
  void load(const FoundCheckpoint& found, std::span<const Tensor> arrays, const ShardedModel& model) const;

  void reject(const FoundCheckpoint& found, const std::string& why);

  // Names the damaged files, and renames them if asked. Call it only once a whole one is loaded, so that a folder with
  // none keeps failing rather than start the run again.
  void report_rejected(bool set_aside) const;

 private:
  std::optional<CheckpointHeader> examine(const Path& file);
  std::optional<FoundCheckpoint> newest_here();
  void reject_here(const Path& path, const std::string& why);
  FoundCheckpoint share(const std::optional<FoundCheckpoint>& mine, int root) const;

  const Mesh& mesh_;
  Path folder_;
  bool searches_;
  std::set<Path> rejected_;
  std::vector<std::string> reasons_;
};

}  // namespace weft
