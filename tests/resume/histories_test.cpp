// Drives decide_launch() and decide_retention() through seeded histories of launches, saves, kills, copies, damage and
// changes of host.

#include <random>

#include "core/hash.hpp"
#include "model_folder.hpp"
#include "resume/way_back.hpp"
#include "run/update.hpp"
#include "support/files.hpp"

namespace weft::test {
namespace {

using Source = LaunchDecision::Source;
using Counts = std::map<std::string, int64_t>;

struct Killed {};

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

class History {
 public:
  History(unsigned seed, Counts& counts) : random_(seed), counts_(counts), hosts_(chance(2) ? 1 : 3) {}

  void play() {
    for (int launches = 0; launches < 10; ++launches) {
      if (chance(4)) meddle();
      if (command_ == 0 || chance(2)) change_command();
      present_.clear();
      for (ModelFolder& host : hosts_) {
        if (!chance(3) || (present_.empty() && &host == &hosts_.back())) present_.push_back(&host);
      }
      try {
        if (launch()) train();
      } catch (const Killed&) {
        ++counts_["kills"];
      }
    }
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }
  template <class Range>
  auto& any_of(Range& range) {
    return *std::next(range.begin(), below(std::ssize(range)));
  }
  void may_be_killed() {
    if (chance(60)) throw Killed{};
  }

  // A user copies a save of any time over any name, or a disk damages a file.
  void meddle() {
    ModelFolder& host = any_of(hosts_);
    if (host.files.empty()) return;
    auto& [name, save] = any_of(host.files);
    save = chance(4) ? nullptr : any_of(all_saves_);
    if (name == restore_name_) ++command_;  // the same words now ask for something else
    ++counts_["meddlings"];
  }

  void change_command() {
    ++command_;
    for (int* field : {&experiment_.data, &experiment_.rate, &experiment_.measured}) *field += chance(8) ? 1 : 0;
    experiment_.seed = chance(12) ? 2 : 1;
    if (chance(command_ == 1 ? 2 : 12)) experiment_.start_model = static_cast<int>(below(3));
    options_.schedule.max_update += below(12);
    options_.schedule.lr = {1e-3 * experiment_.rate};
    options_.training_flags = {"lr"};
    options_.save.retention = {.save_interval_updates = below(4),
                               .keep_interval_updates = below(3),
                               .keep_interval_updates_pattern = chance(4) ? 4 : -1,
                               .keep_last_epochs = below(3),
                               .keep_best_checkpoints = below(3),
                               .no_epoch_checkpoints = chance(3),
                               .no_last_checkpoints = chance(5)};
    options_.restart = {.skip_updates = chance(8) ? 1 : 0, .reset_optimizer = chance(10), .reset_meters = chance(10)};
    uploads_ = chance(4);
    ModelFolder& host = any_of(hosts_);
    restore_name_ = !host.files.empty() && chance(4) ? any_of(host.files).first : "";
  }

  CheckpointHeader fresh_header() {
    const auto start = static_cast<uint64_t>(experiment_.start_model);
    return {.run_id = std::to_string(++ids_),
            .options = {{"seed", std::to_string(experiment_.seed)}, {"lr", std::to_string(experiment_.rate)}},
            .data_digest = static_cast<uint64_t>(experiment_.data),
            .progress = {.epoch_batches = 5, .batches_per_update = 1},
            .start_model = {start, start == 0 ? 0 : 1 + random_() % 2},
            .measure = {{kMetricFlag, "loss"}, {kValidationData, std::to_string(experiment_.measured)}}};
  }

  // Returns false if it is refused.
  bool launch() {
    LaunchFacts facts{fresh_header()};
    SavePointer restored;
    for (const ModelFolder* host : present_) {
      facts.folders.push_back({"run", "host", static_cast<int>(facts.folders.size()), host->survey()});
      if (!restored && host->files.contains(restore_name_)) restored = host->files.at(restore_name_);
    }
    if (!restore_name_.empty()) {
      facts.restore = {(chance(2) ? "run/" : "/work/./run/") + restore_name_, hash_bytes(restore_name_), std::nullopt,
                       "absent"};
      if (restored) facts.restore->header = restored->header;
    }
    SavePointer newest;
    LaunchDecision decision;
    try {
      if (const auto place = newest_save(facts.folders)) {
        newest = present_[place->folder->group]->files.at(place->file->name);
        facts.newest = newest->header;
        check_is_newest(*newest);
      }
      decision = decide_launch(options_, facts);
    } catch (const InputError& error) {
      check_refusal(error.what(), newest, restored);
      return false;
    }

    const SavePointer before = decision.source == Source::restore_file ? restored : newest;
    check_acceptance(decision, newest, before, restored);
    state_ = before ? *before : Save{};
    state_.parent = before;
    state_.header = decision.header;
    if (!newest) state_.run = ++ids_;
    state_.returns = newest ? newest->returns + (decision.source == Source::restore_file ? 1 : 0) : 0;
    const bool forgets = decision.has_new_requests &&
                         (options_.restart.reset_meters || options_.restart.reset_optimizer) &&
                         !decision.header.progress.best_score;
    if (forgets || state_.experiment.measured != experiment_.measured) state_.era = ++ids_;
    state_.experiment = experiment_;
    if (newest) state_.experiment.start_model = newest->experiment.start_model;
    state_.command = command_;
    launch_id_ = ++ids_;
    unsaved_ = !decision.is_saved;
    if (before) check_best_score();
    for (ModelFolder* host : present_) std::erase_if(host->files, [](const auto& file) { return !file.second; });
    return true;
  }

  void check_is_newest(const Save& newest) const {
    for (const ModelFolder* host : present_) {
      for (const SavePointer& other : host->saves()) {
        if (other->run != newest.run || other.get() == &newest) continue;
        require(!other->descends_from(newest), "a launch ignores a later save");
        require(std::pair(other->returns, other->work) <= std::pair(newest.returns, newest.work),
                "a launch ignores a branch that is further ahead");
      }
    }
  }

  bool is_other_experiment(const Save& run) const {
    return run.experiment.seed != experiment_.seed ||
           (experiment_.start_model != 0 && run.experiment.start_model != experiment_.start_model);
  }

  bool is_changed(const Save& save) const {
    const Experiment& then = save.experiment;
    return then.data != experiment_.data || then.rate != experiment_.rate || then.measured != experiment_.measured;
  }

  void check_refusal(const std::string& message, const SavePointer& newest, const SavePointer& restored) {
    const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
    std::set<int> runs;
    for (const ModelFolder* host : present_) {
      for (const SavePointer& save : host->saves()) runs.insert(save->run);
    }
    if (says("holds a run")) {
      require(is_other_experiment(*newest), "the same experiment is refused");
      ++counts_["other experiments"];
    } else if (says("nothing would be trained")) {
      require((newest && (is_changed(*newest) || newest->experiment.start_model != experiment_.start_model)) ||
                  (restored && is_changed(*restored)),
              "a finished run is refused");
      ++counts_["idle launches"];
    } else if (says("No whole checkpoint")) {
      require(runs.empty(), "a whole checkpoint is overlooked");
    } else if (says("absent")) {
      require(!restored, "a file to restore is overlooked");
    } else {
      require(says("another run") || says("different runs"), message.c_str());
      require(runs.size() > 1, "one run is taken for two");
    }
  }

  void check_acceptance(const LaunchDecision& decision, const SavePointer& newest, const SavePointer& before,
                        const SavePointer& restored) {
    if (!before) {
      for (const ModelFolder* host : present_) require(host->files.empty(), "a run starts afresh over checkpoints");
      return;
    }
    require(!newest || !is_other_experiment(*newest), "another experiment resumes");
    require(decision.header.progress.updates < options_.schedule.max_update || !is_changed(*before),
            "a launch with other flags trains nothing, and is accepted");
    if (decision.source == Source::restore_file) ++counts_["returns"];
    // On one folder that no user has touched. Elsewhere a name may lead to another branch, which is a new request.
    const bool is_same_file =
        restore_name_.empty() || (restored && restored->header.lineage.id == before->header.restored.save);
    if (newest && newest->command == command_ && (hosts_.size() == 1 || (before == newest && is_same_file))) {
      require(!decision.has_new_requests, "a request acts twice");
      if (!restore_name_.empty()) ++counts_["repeated requests"];
    }
  }

  std::optional<double> best_in(const ModelFolder& host, const Save& of) const {
    std::optional<double> best;
    for (const SavePointer& save : host.saves()) {
      if (!save->header.score || save->era != of.era || save->run != of.run || !of.descends_from(*save)) continue;
      best = std::min(best.value_or(*save->header.score), *save->header.score);
    }
    return best;
  }

  void check_best_score() const {
    std::optional<double> best;
    for (const ModelFolder* host : present_) {
      if (const auto here = best_in(*host, state_)) best = std::min(best.value_or(*here), *here);
    }
    require(state_.header.progress.best_saved_score == best, "the best score is not that of the best file of its kind");
  }

  void train() {
    const RetentionOptions& retention = options_.save.retention;
    Progress& progress = state_.header.progress;
    SavePointer unpruned;
    for (int64_t left = below(14); left > 0 && progress.updates < options_.schedule.max_update; --left) {
      may_be_killed();
      Update::after(progress).mark_done(progress);
      ++progress.updates;
      ++state_.work;
      unsaved_ = true;
      // The update after the one that did the harm shows it.
      if (!state_.is_sound && progress.spikes.open.empty()) progress.spikes.add(progress.work(), 1);
      if (state_.is_sound ? chance(25) && left > 1 && progress.updates < options_.schedule.max_update : chance(12)) {
        state_.is_sound = !state_.is_sound;
        progress.spikes = {};
        state_.harmed_at = state_.work;
      }
      if (chance(6)) progress.audited_work = progress.work();
      prune(std::exchange(unpruned, nullptr), false);
      const std::optional<double> score = chance(3) ? std::optional(static_cast<double>(below(40))) : std::nullopt;
      if (score && retention.is_better(*score, progress.best_saved_score))
        progress.best_score = progress.best_saved_score = score;
      if (const auto names = kept_names(retention, progress, score); !names.empty()) {
        unpruned = save(names, score, false);
      } else if (chance(3)) {
        unpruned = save({}, std::nullopt, true);
      }
    }
    if (unsaved_) {
      prune(unpruned, false);
      unpruned = save({}, std::nullopt, false);
    }
    prune(unpruned, true);
  }

  SavePointer save(std::vector<std::string> names, std::optional<double> score, bool by_clock) {
    CheckpointHeader& header = state_.header;
    header.lineage.advance(launch_id_, int64_t{1000} * ids_ + below(5000));  // the clocks of hosts differ
    set_fallbacks(options_, header.progress.updates >= options_.schedule.max_update, header);
    header.score = score;
    header.by_clock = by_clock;
    header.without_last = options_.save.retention.no_last_checkpoints;
    if (!header.without_last) names.emplace_back(kLastCheckpoint);
    if (names.empty()) {
      names.push_back(by_clock ? spare_name(header.progress.updates, header.lineage.id.saved_at)
                               : update_name(header.progress.epoch, header.progress.updates));
    }
    state_.parent = all_saves_.emplace_back(std::make_shared<const Save>(state_));
    unsaved_ = false;
    for (ModelFolder* host : present_) change(*host, state_.parent, names, false);
    ++counts_["saves"];
    return state_.parent;
  }

  void prune(const SavePointer& newest, bool launch_ends) {
    if (!newest) return;
    for (ModelFolder* host : present_) {
      if (uploads_) std::erase_if(host->pending, [&](const std::string&) { return chance(2); });
      change(*host, newest, {}, launch_ends);
      const std::optional<double> best = best_in(*host, *newest);
      require(!best || host->files.at(kBestCheckpoint)->header.score == best, "checkpoint_best.h5 is not the best");
    }
  }

  // In Keeper's order, with a chance of a kill before each step.
  void change(ModelFolder& host, const SavePointer& newest, const std::vector<std::string>& names, bool launch_ends) {
    const Progress& progress = state_.header.progress;
    const FolderChanges changes = decide_retention(
        options_.save.retention,
        {host.survey(), SaveRecord::of(newest->header), names, host.pending, Soundness::of(progress, launch_ends)});
    const auto is_new = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
    const auto put = [&](const std::string& name, const SavePointer& save) {
      may_be_killed();
      const SavePointer old = host.files.contains(name) ? host.files.at(name) : nullptr;
      const bool was_pending = host.pending.erase(name) > 0;
      host.files.erase(name);
      if (save) host.files[name] = save;
      if (old && !host.holds(old)) check_may_go(host, *old, newest, was_pending, launch_ends);
    };
    for (const auto& [from, to] : changes.preserve) put(to, host.files.at(from));
    for (const auto& [from, to] : changes.still_pending) {
      require(host.files.at(to) == host.files.at(from), "another save becomes pending in a file's place");
      host.pending.insert(to);
    }
    for (const std::string& name : changes.set_aside) {
      if (is_new(name)) host.aside.push_back(host.files.at(name));
    }
    for (const std::string& name : names) put(name, newest);
    if (uploads_ && !names.empty()) host.pending.insert(names.front());
    for (const std::string& name : changes.set_aside) {
      ++counts_["files set aside"];
      if (is_new(name)) continue;
      host.aside.push_back(host.files.at(name));
      put(name, nullptr);
    }
    for (const auto& [from, to] : changes.link) put(to, host.files.at(from));
    if (!names.empty()) return;
    for (const std::string& name : changes.remove) put(name, nullptr);
  }

  void check_may_go(const ModelFolder& host, const Save& old, const SavePointer& newest, bool was_pending,
                    bool launch_ends) {
    ++counts_["saves destroyed"];
    require(host.holds(newest) && &old != newest.get(), "the newest state is destroyed");
    require(old.run == newest->run && newest->descends_from(old), "another branch or run is destroyed");
    require(!was_pending, "a file goes before --after-save has succeeded on it");
    const auto has_other = [&](const std::function<bool(const Save&)>& is_it) {
      const auto fits = [&](const SavePointer& save) { return save && newest->descends_from(*save) && is_it(*save); };
      return std::ranges::any_of(host.saves(), fits) || std::ranges::any_of(host.aside, fits);
    };
    if (old.header.score && old.era == newest->era) {
      require(has_other([&](const Save& save) {
                return save.era == old.era && save.header.score.value_or(1e9) <= *old.header.score;
              }),
              "the best model is destroyed");
    }
    // Harm that has not shown by the end of a launch cannot be known.
    if (old.work < state_.harmed_at && !state_.is_sound &&
        (!launch_ends || !state_.header.progress.spikes.open.empty())) {
      require(has_other([&](const Save& save) { return save.work < state_.harmed_at; }),
              "nothing is left from before a spike");
      ++counts_["prunings after a spike"];
    }
    if (const Progress& now = newest->header.progress; old.work <= now.audited_work && now.audited_work < now.work()) {
      require(has_other([&](const Save& save) { return old.work <= save.work && save.work <= now.audited_work; }),
              "the newest save that audits have vouched for is destroyed");
      ++counts_["prunings between audits"];
    }
    if (newest->header.by_clock && old.work < newest->work)
      require(has_other([&](const Save& save) { return &save != newest.get() && save.work >= old.work; }),
              "a save by the clock does not keep the one before");
  }

  std::mt19937 random_;
  Counts& counts_;
  std::vector<ModelFolder> hosts_;
  std::vector<ModelFolder*> present_;
  std::vector<SavePointer> all_saves_;
  int ids_ = 0;

  int command_ = 0;
  Experiment experiment_;
  TrainOptions options_{.schedule = {.max_update = 5}};
  std::string restore_name_;
  bool uploads_ = false;

  Save state_;  // of the launch under way; its parent is the latest save
  uint64_t launch_id_ = 0;
  bool unsaved_ = false;
};

TEST(Histories, NothingGoodIsDestroyedScoresAreComparableAndExperimentsStayApart) {
  Counts counts;
  for (unsigned seed = 0; seed < 10'000; ++seed) {
    EXPECT_NO_THROW(History(seed, counts).play()) << "seed " << seed;
  }
  for (const char* event :
       {"saves", "saves destroyed", "files set aside", "kills", "meddlings", "returns", "repeated requests",
        "other experiments", "idle launches", "prunings after a spike", "prunings between audits"}) {
    EXPECT_GT(counts[event], 300) << event;
    fmt::print("{}: {}\n", event, counts[event]);
  }
}

}  // namespace
}  // namespace weft::test
