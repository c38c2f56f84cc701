#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace weft::report {

// One line of a metrics file. A number that the line lacks, or that is not finite, is NaN.
struct Update {
  int64_t number;
  float loss, learning_rate, gradient_norm, loss_scale, tokens, seconds;
  float balance_loss = NAN, least_load = NAN, most_load = NAN;
};

// The tokens of each expert of each block, over the updates that end with this one.
struct ExpertTokens {
  int64_t number = 0;
  int64_t updates = 0;
  std::vector<std::vector<int64_t>> blocks;  // all of one size, which is not 0
};

struct Validation {
  int64_t number;
  float loss, bleu, chrf;
  float accuracy = NAN, accuracy_norm = NAN;
};

// A run as its metrics file records it, over any number of launches. All lists are in the order of updates.
struct History {
  std::vector<Update> updates;                                 // those that led to the present weights
  std::vector<std::vector<Update>> abandoned;                  // stretches that a later launch rolled back
  std::map<std::string, std::vector<Validation>> validations;  // by split
  std::map<std::string, std::vector<Validation>> choices;      // by file of multiple-choice items
  std::string scored_split;                                    // the first that was validated
  std::vector<int64_t> resumes;                                // the updates after which later launches began
  ExpertTokens experts;                                        // the latest, if any

  // Over all launches, abandoned work included. Phases are in the order in which the file names them.
  std::vector<std::pair<std::string, double>> phase_seconds;
  int64_t timed_updates = 0;

  // Of the latest launch.
  std::vector<int64_t> shard_sizes;
  int64_t parameters = 0;
  std::string device;

  // Lines that cannot be read, such as one cut short by a kill.
  int64_t skipped_lines = 0;
  int64_t first_skipped_line = 0;
};

// Throws InputError if the file cannot be read, or tells of no update and no validation.
History read_history(const Path& path);

}  // namespace weft::report
