#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "batch/corpus_place.hpp"
#include "checkpoint/course.hpp"
#include "checkpoint/lineage.hpp"
#include "model/fields.hpp"
#include "optim/loss_scale.hpp"
#include "optim/spikes.hpp"

namespace weft {

inline constexpr int64_t kCheckpointVersion = 5;  // the newest; see format_version()

// How far a run has come. With the weights and the optimizer's state, it is all that is needed to resume.
struct Progress {
  int64_t updates = 0;
  int64_t epoch = 1;
  int64_t batch = 0;  // the epoch's next micro-batch; equal to `epoch_batches` until the next epoch begins
  int64_t epoch_batches = 0;
  int64_t batches_per_update = 0;
  LossScale loss_scale;
  std::optional<double> best_score;        // of any validation, for --patience
  std::optional<double> best_saved_score;  // of one whose file is there
  int64_t stale_validations = 0;           // since the best
  bool validation_pending = false;         // the validation and saves that were due after the last update are not done
  Trend loss_trend;
  Trend norm_trend;
  double seconds = 0;
  int64_t updates_before_reset = 0;
  int64_t scoring = 0;  // how often the scores have been forgotten. They are compared only while it stays the same.
  Spikes spikes;
  std::vector<CorpusPlace> corpora{};  // all that --data-weights has mixed, as they are before `batch`
  Course course{};
  Suspects suspects{};
  Rewinds rewinds{};

  // The work() through which all ranks have passed audits. With audits off, all work is taken on trust.
  int64_t audited_work = 0;

  int64_t work() const { return updates_before_reset + updates; }
  bool end_of_epoch() const { return batch >= epoch_batches; }
};

// A language model has only the first.
struct Tokenizers {
  TokenizerSpec target;
  TokenizerSpec source;
};

// The version of the format that a file with this model needs.
int64_t format_version(const ModelSpec& model, const Tokenizers& tokenizers);

using OptionValues = std::map<std::string, std::string>;  // by flag, without the dashes

// Among a header's options, the id that begins the run's documents; empty if there is none. A run whose header lacks
// the key has none either.
inline constexpr const char* kStartTokenOption = "start token";

// Also among them, the value of --reduce-every that the run has taken. It is empty until that has made a difference. A
// run whose header lacks the key has reduced every micro-batch.
inline constexpr const char* kReductionOption = "reduced every";

// What a score measures: values by the words with which the log names them.
using Measure = std::map<std::string, std::string>;
inline constexpr const char* kMetricFlag = "--best-checkpoint-metric";
inline constexpr const char* kValidationData = "the validation data";
inline constexpr const char* kTranslationScoring =
    "the scoring of translations";  // the references and BLEU's tokenizer

// The part of it that flags give.
Measure measure_of(const OptionValues& options);

// The two below know a file by its contents. Its `place`, a hash of its real path, counts only where those are gone or
// have moved on. A path inside the save folder is taken from there, so that the folder may move.

// What --finetune-from-model gave. Both are 0 for random weights.
struct StartModel {
  uint64_t weights = 0;  // their weights_hash; 0 if it is not known
  uint64_t place = 0;
};

// Where the frozen parameters come from, which a checkpoint does not hold.
struct BaseModel {
  uint64_t weights = 0;  // the checksum of their values in fp32
  std::string path;      // where they were last read; empty if they are random
  uint64_t seed = 0;     // of those
};

// What --restore-file gave.
struct Restored {
  SaveId save;
  uint64_t place = 0;
};

// In a header's `requests`, the text before and after the path of --restore-file.
inline constexpr const char* kRestoreRequest = "--restore-file ";
inline constexpr const char* kRestoreSettings = " (at --lr ";

// Everything in a checkpoint but its arrays and its tokenizer. Nothing in it depends on the layout.
struct CheckpointHeader {
  std::string run_id;
  std::string program;  // the version that wrote it
  ModelSpec model;
  std::string source_lang;  // of a translation model
  std::string target_lang;
  OptionValues options;
  std::vector<std::string> requests;  // the one-off flags that the run last began with, such as --skip-updates
  bool without_last = false;          // this save left checkpoint_last.h5 as it was
  uint64_t tokenizer_digest = 0;      // 0 if there is none
  uint64_t data_digest = 0;
  int64_t threads = 1;
  Progress progress;

  Lineage lineage;
  int64_t returns = 0;               // how often the run has gone back
  int64_t work_without_lineage = 0;  // of the last ancestor that has none
  StartModel start_model;
  BaseModel base;  // only if the model's tuning is partial
  Restored restored;
  Measure measure;
  std::optional<double> score;  // of these very weights
  bool by_clock = false;
  std::string numbered_name;         // that the flags give this save; empty if none
  std::vector<int64_t> fallbacks{};  // the work of the states that the run may yet have to go back to

  // Empty if there was no such flag.
  std::string option(const std::string& flag) const { return options.contains(flag) ? options.at(flag) : ""; }
  bool is_of_muon() const { return option("optimizer") == "muon"; }
};

// Of a checkpoint, which has the state of the optimizer and of the data too.
int64_t format_version(const CheckpointHeader& header, const Tokenizers& tokenizers);

std::string to_json(const CheckpointHeader& header);
CheckpointHeader header_from_json(const std::string& text);  // throws InputError

// "--flag was X, now Y" for each that differs.
std::vector<std::string> option_changes(const OptionValues& before, const OptionValues& now);

}  // namespace weft
