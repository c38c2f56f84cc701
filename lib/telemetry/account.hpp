#pragma once

#include <optional>
#include <string>
#include <vector>

#include "health/incident.hpp"

// What became of the time that a run was given, by its record of launches and incidents.
namespace weft {

struct Account {
  struct Entry {
    Incident incident;
    // Held from the save that the run went back to until it could train again, less what earlier incidents have lost.
    double lost_seconds = 0;
  };

  std::vector<Entry> incidents;
  int64_t launches = 0;

  // By the launches, and by the gaps between those of one job script. Time in the scheduler's queue is not held.
  double held_seconds = 0;
  double useful_seconds = 0;  // in the updates that the run has kept

  std::optional<double> useful_share() const;

  // For people: a sentence on the whole, and each incident's cells under these headings.
  std::string summary() const;
  static std::vector<std::string> headings();
  static std::vector<std::string> cells(const Entry& entry);
};

// `saves` are the run's checkpoints. A last launch that has not ended counts up to its last save or incident.
Account account_of(const Record& record, const std::vector<Milestone>& saves);

// Empty if the folder has no record. It warns of lines that cannot be read.
Account read_account(const Path& save_dir);

}  // namespace weft
