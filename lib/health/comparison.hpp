#pragma once

#include <cstdint>
#include <vector>

// Who is compared with whom in an audit, and what follows from their results. Pure arithmetic, with no MPI.
namespace weft {

// Ranks that compute together, so that a fault in one shows in all. Mostly it is a single rank.
struct AuditedTeam {
  int host = 0;
  int group = 0;      // whose copy of the weights it reads
  uint64_t kind = 0;  // teams of one kind must get the same bits
};

// For each team, the one whose work it repeats: a team of its kind, on another host or else in another group wherever
// that can be, and itself if it is the only one. Each team's work is repeated once. The teams are in the mesh's order.
std::vector<int> audit_partners(const std::vector<AuditedTeam>& teams);

// The checksums that a team has got from one piece of work, in several runs.
struct TeamResults {
  AuditedTeam team;
  std::vector<uint64_t> checksums;
};

// What a device is known to do, from the nature of its kernels or from an audit that has passed.
struct Precedent {
  bool repeats = false;      // it gives the same bits each time
  bool hosts_agree = false;  // and so do those of its kind on other hosts
};

struct Finding {
  enum class Kind {
    agreement,
    unsteady,      // the suspects have each got two results from the same work
    outvoted,      // they always get other bits than most do
    tie,           // they always differ from each other, and there is no majority
    unlike_hosts,  // hosts differ and have never agreed, as if their libraries did. Nobody is blamed.
    unrepeatable,  // so many are unsteady that the kernels are the likelier cause. Nobody is blamed.
  };
  Kind kind = Kind::agreement;
  std::vector<int> suspects;  // by their place among the results
};

// Whether each team has repeated its own result. Their work may differ.
Finding judge_repeats(const std::vector<TeamResults>& results, Precedent precedent);

// The same, and then whether they agree. They are of one kind, and all had the same work.
Finding judge(const std::vector<TeamResults>& results, Precedent precedent);

}  // namespace weft
