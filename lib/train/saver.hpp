#pragma once

#include "checkpoint/folder/keeper.hpp"
#include "checkpoint/folder/save_folder.hpp"
#include "checkpoint/writer.hpp"
#include "health/incident.hpp"
#include "train/background_thread.hpp"
#include "train/solver.hpp"

namespace weft {

struct SaveRequest {
  // Of a second file beside the last checkpoint, so that harm to one leaves the other.
  std::vector<std::string> names;
  std::optional<double> score;
  bool by_clock = false;
  bool without_last = false;  // the save then gets a name from its update, if it has none
  bool blocks = false;        // because no update follows
};

// Saves a run's checkpoints. Where it has room for a copy of the state, a thread writes that while training goes on, on
// communicators of its own. One save is under way at a time.
class Saver {
 public:
  // Collective. Claims the folder.
  Saver(const SaveOptions& options, const Mesh& mesh);

  // Null but on one rank for each distinct folder.
  Catalog* catalog() { return keeper_ ? &keeper_->catalog() : nullptr; }

  uint64_t launch() const { return folder_.job_key(); }  // in the ids of its saves

  // Says that this folder's newest checkpoint has been read through, and is whole.
  void has_loaded(const CheckpointHeader& header) { unpruned_ = {SaveRecord::of(header)}; }

  // A group that writes no file copies only what slow links add.
  int64_t copy_bytes(const SolverBuffers& buffers) const;
  void work_in_background(int64_t bytes, Arena& arena) { copy_.emplace(bytes, arena); }

  // Whether --save-interval-minutes asks for a save, by this rank's clock.
  bool is_due() const;

  // Collective. Advances the header's lineage. A save that goes on in the background fails in wait().
  void save(CheckpointHeader& header, const Tokenizers& tokenizers, Solver& solver, SaveRequest request);

  // Collective. Throws, once, if the save under way fails: a SharedError, which is Diverged if the state is not finite,
  // or a FaultError if its copy has changed.
  void wait();

  // After each update. Keeps --after-save going and removes old checkpoints. Returns false if wait() would throw.
  bool poll(const Progress& progress, const Pace& pace);

  // Collective. Waits for the save and for --after-save. Returns whether that has succeeded on all, on every host.
  bool finish(const Progress& progress);

  // For the next Saver of this process, so that no other job takes the folder in between.
  void keep_lease() {
    if (keeper_) keeper_->lease().leave_in_place();
  }

 private:
  // All that the thread needs of a save.
  struct Job {
    CheckpointHeader header;
    const Tokenizers& tokenizers;
    const ShardedModel& model;
    RunState state;
    std::vector<NewFile> files;
    std::optional<uint64_t> weights_checksum;   // this rank's term, if its group does not write them
    std::function<std::string()> find_changes;  // in `state`, since it was verified
    Stopwatch age;
    bool is_finite = true;
    double held_up = 0;  // seconds; 0 if training waits for all of it
  };

  // A save that has its names, while what it has made needless is still there.
  struct Unpruned {
    SaveRecord save;
    std::string copied_name;  // which --after-save gets; empty for a save of an earlier launch
  };

  void carry_out(Job& job);
  Written write(Job& job);
  void confirm(const Written& written, Job& job) const;
  void remove_temporaries(const Job& job) const;
  void in_background(std::function<void()> task);
  std::function<void()> pruning(const Progress& progress, bool launch_ends);

  const SaveOptions& options_;
  World world_;
  Mesh mesh_;
  SaveFolder folder_;
  std::optional<Keeper> keeper_;
  std::optional<StateCopy> copy_;
  Stopwatch since_start_;
  std::optional<Progress> polled_;

  // These belong to the thread while it runs.
  int64_t attempts_ = 0;
  Stopwatch since_end_;
  std::optional<Unpruned> unpruned_;
  std::exception_ptr failure_;
  std::optional<Incident> fault_;

  BackgroundThread thread_;
};

}  // namespace weft
