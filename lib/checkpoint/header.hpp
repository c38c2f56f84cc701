#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/config.hpp"
#include "optim/loss_scale.hpp"
#include "optim/trend.hpp"

namespace weft {

inline constexpr int64_t kCheckpointVersion = 1;

// How far a run has come: with the weights and Adam's moments, all that its future depends on.
struct Progress {
  int64_t updates = 0;
  int64_t epoch = 1;
  int64_t batch = 0;  // the epoch's next micro-batch; equal to `epoch_batches` until the next epoch begins
  int64_t epoch_batches = 0;
  int64_t batches_per_update = 0;
  LossScale loss_scale;
  std::optional<double> best_score;        // of any validation
  std::optional<double> best_saved_score;  // of one that came with a save
  int64_t stale_validations = 0;           // since the best, for --patience
  bool chores_pending = false;             // the validation and saves that were due after the last update are not done
  Trend loss_trend;
  Trend norm_trend;
  double seconds = 0;

  bool end_of_epoch() const { return batch >= epoch_batches; }
};

// A language model has only the first.
struct Tokenizers {
  TokenizerSpec target;
  TokenizerSpec source;
};

using OptionValues = std::map<std::string, std::string>;  // by flag, without the dashes

// Everything in a checkpoint but its arrays and its tokenizer. Nothing in it depends on the layout.
struct CheckpointHeader {
  std::string run_id;
  int64_t saved_at = 0;  // microseconds since 1970, and later than in any checkpoint that it descends from
  std::string program;   // the version that wrote it
  ModelConfig model;
  std::string source_lang;  // of a translation model
  std::string target_lang;
  OptionValues options;
  std::vector<std::string> requests;  // the one-off flags that the run last began with, such as --skip-updates
  bool without_last = false;          // this save left checkpoint_last.h5 as it was
  uint64_t tokenizer_digest = 0;      // 0 if there is none
  uint64_t data_digest = 0;
  int64_t threads = 1;
  Progress progress;
};

std::string to_json(const CheckpointHeader& header);
CheckpointHeader header_from_json(const std::string& text);  // throws InputError

// The header's `model`, which has neither the arch's name nor its dropout.
std::string model_to_json(const ModelConfig& model);
ModelConfig model_from_json(const std::string& text);  // throws InputError

// "--flag was X, now Y" for each difference that gives the weights another shape or meaning.
std::vector<std::string> model_changes(const ModelConfig& before, const ModelConfig& now);
std::vector<std::string> option_changes(const OptionValues& before, const OptionValues& now);

}  // namespace weft
