#include "train/saver.hpp"

#include <chrono>

#include "checkpoint/checksum.hpp"
#include "checkpoint/writer.hpp"
#include "comm/abort.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

int64_t microseconds_now() {
  return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch())
      .count();
}

}  // namespace

Saver::Saver(const SaveOptions& options, const Mesh& mesh)
    : options_(options), mesh_(mesh), folder_(options.save_dir, mesh) {
  mesh.world().together([&] { after_save_.emplace(folder_.is_keeper() ? options.after_save : ""); });
  if (folder_.copies() > 1) {
    log::info("{} is not shared: each of its {} copies gets whole checkpoints", folder_.path().string(),
              folder_.copies());
  }
}

// Old checkpoints go only once the newest is safe, wherever --after-save takes it.
void Saver::settle() {
  if (!unsettled_) return;
  copied_ = after_save_->finish();
  if (copied_ && folder_.is_keeper()) {
    for (const Path& file : surplus_checkpoints(options_.retention, *unsettled_, folder_.path())) {
      if (::unlink(file.c_str()) != 0) log::alert(fmt::format("cannot remove {}: {}", file.string(), system_message()));
      activity::tick();
    }
  }
  unsettled_.reset();
}

bool Saver::save(CheckpointHeader& header, const TokenizerSpec& tokenizer, Solver& solver,
                 std::vector<std::string> kept, bool needed) {
  const activity::InPhase phase(Phase::save);
  const World& world = mesh_.world();
  const Progress& progress = header.progress;
  const bool writes_last = !options_.retention.no_last_checkpoints;
  if (!writes_last && kept.empty()) {
    if (!needed) return false;
    kept.push_back(fmt::format("checkpoint_{}_{}.h5", progress.epoch, progress.updates));
  }
  // The last checkpoint comes last: once it names an update, that update's other files exist.
  std::vector<std::vector<std::string>> files;
  if (!kept.empty()) files.push_back(kept);
  if (writes_last) files.push_back({kLastCheckpoint});
  std::vector<Path> temporaries;
  for (size_t i = 0; folder_.group_writes() && i < files.size(); ++i)
    temporaries.push_back(folder_.temporary(std::to_string(i)));

  settle();
  const Stopwatch watch;
  header.saved_at = world.all().reduced(std::max(header.saved_at + 1, microseconds_now()), Communicator::Op::max);
  if (mesh_.layout().groups() > 1) weights_hash(solver.model(), mesh_);  // never save a replica that has drifted
  int64_t bytes = 0;
  try {
    bytes = write_checkpoint(temporaries, {header, tokenizer, solver.model(), solver.state()}, mesh_);
    world.together([&] {
      for (size_t i = 0; folder_.is_keeper() && i < files.size(); ++i) folder_.publish(temporaries[i], files[i]);
    });
  } catch (const SharedError& error) {
    folder_.remove_temporaries();
    throw SharedError(fmt::format("update {} could not be saved: {} The earlier checkpoints are whole. Make room in {} "
                                  "or mend it, then run the same command again.",
                                  progress.updates, error.what(), folder_.path().string()),
                      false);
  }

  if (writes_last) kept.emplace_back(kLastCheckpoint);
  const double seconds = watch.seconds();
  log::info("saved {} in {} (update {}, {}, {:.2f} s at {:.0f} MB/s)", join(kept, ", "), folder_.path().string(),
            progress.updates, format_bytes(bytes), seconds,
            static_cast<double>(bytes * std::ssize(files)) / seconds / 1e6);
  set_last_words(
      fmt::format("The last checkpoint is {} (update {}).", (folder_.path() / kept.back()).string(), progress.updates));
  unsettled_ = progress;
  after_save_->start(folder_.path() / kept.front());
  if (options_.after_save.empty()) settle();
  return true;
}

bool Saver::finish() {
  const activity::InPhase phase(Phase::save);
  settle();
  return !mesh_.world().all().any(!copied_);
}

}  // namespace weft
