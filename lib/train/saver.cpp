#include "train/saver.hpp"

#include "checkpoint/checksum.hpp"
#include "checkpoint/writer.hpp"
#include "comm/abort.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {

Saver::Saver(const SaveOptions& options, const Mesh& mesh)
    : options_(options), mesh_(mesh), folder_(options.save_dir, mesh) {
  mesh.world().together([&] { after_save_.emplace(folder_.is_keeper() ? options.after_save : "", folder_.path()); });
  if (folder_.copies() > 1) {
    log::info("{} is not shared: each of its {} copies gets whole checkpoints", folder_.path().string(),
              folder_.copies());
  }
}

void Saver::poll() {
  if (!after_save_->poll() || !unpruned_ || !folder_.is_keeper()) return;
  for (const Path& file :
       surplus_checkpoints(options_.retention, *std::exchange(unpruned_, std::nullopt), folder_.path())) {
    if (::unlink(file.c_str()) != 0) log::alert(fmt::format("cannot remove {}: {}", file.string(), system_message()));
    activity::tick();
  }
}

void Saver::save(CheckpointHeader& header, const Tokenizers& tokenizers, Solver& solver,
                 std::vector<std::string> kept) {
  const activity::InPhase phase(Phase::save);
  const World& world = mesh_.world();
  const Progress& progress = header.progress;
  const bool writes_last = !header.without_last;
  if (!writes_last && kept.empty()) kept.push_back(update_name(progress));
  // The last checkpoint comes last: once it names an update, that update's other files exist.
  std::vector<std::vector<std::string>> files;
  if (!kept.empty()) files.push_back(kept);
  if (writes_last) files.push_back({kLastCheckpoint});
  std::vector<Path> temporaries(files.size());
  for (size_t i = 0; i < files.size(); ++i) temporaries[i] = folder_.temporary(std::to_string(i));

  const Stopwatch watch;
  header.saved_at = world.all().reduced(std::max(header.saved_at + 1, microseconds_now()), Communicator::Op::max);
  solver.link().show_model();
  if (mesh_.layout().groups() > 1) weights_hash(solver.model(), mesh_);  // never save a replica that has drifted
  int64_t bytes = 0;
  try {
    ReplicaStateWriter replicas(solver.link().state(), folder_.writing_group(), solver.model(), mesh_);
    bytes = write_checkpoint(folder_.group_writes() ? temporaries : std::vector<Path>{},
                             {header, tokenizers, solver.model(), solver.state(), &replicas}, mesh_);
    replicas.write(temporaries);
    world.together([&] {
      for (size_t i = 0; folder_.is_keeper() && i < files.size(); ++i) folder_.publish(temporaries[i], files[i]);
    });
  } catch (const SharedError& error) {
    folder_.remove_own_temporaries();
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
  unpruned_ = progress;
  after_save_->add(kept.front());
  poll();
}

bool Saver::finish() {
  const activity::InPhase phase(Phase::save);
  const bool copied = after_save_->finish();
  poll();
  return !mesh_.world().all().any(!copied);
}

}  // namespace weft
