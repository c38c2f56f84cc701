#include "scenario.hpp"

#include "core/text.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

// The injector watches the folder above this, which a launch makes, opens and syncs too.
constexpr const char* kSaveDir = "saves/run";

// A launch that takes longer is taken to hang.
constexpr double kSeconds = 100;

constexpr const char* kTraining =
    "--task language_modeling --arch transformer_lm_gpt2_tiny --decoder-layers 1 --decoder-embed-dim 8 "
    "--decoder-ffn-embed-dim 8 --decoder-attention-heads 1 --tokens-per-sample 16 --batch-size 2 --threads 1 "
    "--device cpu --lr 0.01 --save-interval-updates 2 --io-retry-seconds 0";

void append(Words& to, const Words& more) {
  to.insert(to.end(), more.begin(), more.end());
}

Snapshot snapshot_of(const Path& folder) {
  return {files_below(folder / kSaveDir), saved_files(folder / kSaveDir), saved_files(folder / "copies")};
}

Path record_of(const Path& folder, int rank) {
  return folder / fmt::format("calls-{}", rank);
}

// All that a launch can depend on. Of the files that are not checkpoints, temporary ones are never read, a lease
// differs only in the id of a process that has ended, and metrics and incidents are only added to.
std::string describe(const Path& folder, const Snapshot& snapshot) {
  std::string text = fs::exists(folder / kSaveDir) ? "folder\n" : "";
  for (const SavedFiles& files : {snapshot.checkpoints, snapshot.copies}) {
    for (const auto& [name, state] : files) {
      text += fmt::format("{} {}\n", name, state ? state->weights_hash : 0);
    }
    text += "\n";
  }
  for (const std::string& name : snapshot.names) {
    const Path file = folder / kSaveDir / name;
    if (name.ends_with(".tmp")) {
      text += fmt::format("temporary {}\n", name.starts_with(".weft-"));
    } else if (name == "weft.lease" || name == "metrics.jsonl" || name == "incidents.jsonl") {
      text += fmt::format("{} {}\n", name, fs::is_empty(file));
    } else if (snapshot.checkpoints.contains(name)) {
      text += fmt::format("{} {}\n", name, fs::hard_link_count(file));
    } else {
      text += fmt::format("{} {}\n", name, read_file(file));
    }
  }
  return text;
}

}  // namespace

ScenarioRunner::ScenarioRunner(Scenario scenario, Path data) : scenario_(std::move(scenario)), data_(std::move(data)) {
  fs::create_directory(start_ / "copies");
  write_file(start_ / "copy", "#!/bin/sh\nexec cp \"$1\" copies\n");
  fs::permissions(start_ / "copy", fs::perms::owner_all);
  const Outcome earlier = scenario_.earlier_flags.empty() ? Outcome{} : launch(start_.path(), scenario_.earlier_flags);

  const TempDir folder;
  const Outcome unbroken = record(folder.path());
  expected_ = {snapshot_of(start_.path()), snapshot_of(folder.path()), scenario_.resumes_from,
               scenario_.flags.find("--restore-file") != std::string::npos, scenario_.keeps};
  const auto is_whole = [](const auto& file) { return file.second.has_value(); };
  const bool is_usable = unbroken.exit_code == 0 && std::ranges::all_of(expected_.before.checkpoints, is_whole) &&
                         std::ranges::all_of(expected_.after.checkpoints, is_whole);
  const Words broken = is_usable ? broken_by_fault(expected_, {}, unbroken, expected_.after) : Words{"it failed"};
  if (!broken.empty()) throw Error("with no fault, {}:\n{}{}", join(broken, "; "), earlier.all(), unbroken.all());
  if (scenario_.best && expected_.after.checkpoints.at("checkpoint_best.h5")->updates != scenario_.best) {
    throw Error("the best model is not that of update {}:\n{}{}", *scenario_.best, earlier.all(), unbroken.all());
  }
  for (int rank = 0; rank < scenario_.ranks; ++rank) {
    for (const Call& call : parse_calls(read_file(record_of(folder.path(), rank)), rank)) calls_.push_back(call);
  }
}

// The ranks in `faults` get the injector, with that value of WEFT_FAULT.
Outcome ScenarioRunner::launch(const Path& folder, const std::string& flags, const std::map<int, std::string>& faults,
                               Words command) const {
  if (scenario_.ranks > 1) command.push_back(environment("WEFT_MPIEXEC", "mpirun"));
  for (int rank = 0; rank < scenario_.ranks; ++rank) {
    if (scenario_.ranks > 1) append(command, words(rank == 0 ? "-np 1" : ": -np 1"));
    if (faults.contains(rank)) {
      append(command, {"env", "LD_PRELOAD=./injector.so", "WEFT_FAULT=" + faults.at(rank),
                       "WEFT_FAULT_FOLDER=" + (fs::canonical(folder) / "saves").string(),
                       "WEFT_FAULT_RECORD=" + record_of(folder, rank).string()});
    }
    append(command, weft_command("train"));
    command.push_back(data_);
    append(command, words(fmt::format("{} --save-dir {} --keep-interval-updates {} {} {}", kTraining, kSaveDir,
                                      scenario_.keeps, scenario_.common_flags, flags)));
  }
  // Looking at the hardware would take a quarter of each launch.
  return Process(command, {folder, {"HWLOC_SYNTHETIC=core:2 pu:1", "HWLOC_PLUGINS_PATH=" + (folder / "none").string()}})
      .finish(kSeconds);
}

// Names of one file stay so. LD_PRELOAD cannot hold a path with a space or a colon, so the injector gets a link.
void ScenarioRunner::copy_start(const Path& folder) const {
  fs::create_directory(folder / "copies");
  fs::create_symlink(WEFT_INJECTOR, folder / "injector.so");
  fs::create_symlink(start_ / "copy", folder / "copy");
  const Words names = files_below(start_ / kSaveDir);
  const Path from = start_ / kSaveDir;
  const Path to = folder / kSaveDir;
  for (auto name = names.begin(); name != names.end(); ++name) {
    fs::create_directories((to / *name).parent_path());
    const auto twin = std::find_if(
        names.begin(), name, [&](const std::string& other) { return fs::equivalent(from / other, from / *name); });
    if (twin == name) {
      fs::copy_file(from / *name, to / *name);
    } else {
      fs::create_hard_link(to / *twin, to / *name);
    }
  }
}

Outcome ScenarioRunner::record(const Path& folder, const Words& wrapper) const {
  copy_start(folder);
  std::map<int, std::string> no_faults;
  for (int rank = 0; rank < scenario_.ranks; ++rank) no_faults[rank] = "";
  return launch(folder, scenario_.flags, no_faults, wrapper);
}

// Most faults leave the same files as some other did, and then one launch serves for both.
ScenarioRunner::Ending ScenarioRunner::launch_again(const Path& folder, const Snapshot& found) {
  const std::string key = describe(folder, found);
  if (const std::scoped_lock lock(mutex_); endings_.contains(key)) return endings_.at(key);
  const Outcome outcome = launch(folder, scenario_.flags);
  const Ending ending{outcome, snapshot_of(folder)};
  const std::scoped_lock lock(mutex_);
  return endings_.emplace(key, ending).first->second;
}

Verdict ScenarioRunner::inject(const Injection& injection) {
  const TempDir folder;
  Verdict verdict;
  try {
    copy_start(folder.path());
    const Outcome faulty = launch(folder.path(), scenario_.flags, {{injection.call.rank, injection.setting()}});
    verdict.fired = fs::exists(record_of(folder.path(), injection.call.rank));
    const Snapshot left = snapshot_of(folder.path());
    verdict.broken = broken_by_fault(expected_, injection.fault, faulty, left);
    verdict.logs =
        fmt::format("{}It exited with {}, and left: {}\n", faulty.all(), faulty.exit_code, join(left.names, " "));

    const Ending next = launch_again(folder.path(), left);
    for (const std::string& promise : broken_by_next_launch(expected_, faulty, next.outcome, next.left)) {
      verdict.broken.push_back("on the next launch, " + promise);
    }
    verdict.logs += fmt::format("{}The next launch left: {}\n", next.outcome.all(), join(next.left.names, " "));
  } catch (const std::exception& error) {
    verdict.broken.push_back(split(error.what(), '\n').front());
    verdict.logs += error.what();
  }
  return verdict;
}

}  // namespace weft::test
