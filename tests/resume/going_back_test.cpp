// Seeded histories in which a run meets poisoned batches, faulty ranks, kills and changes of host. The decisions are
// the real ones. The weights are a hash of the batches that they were trained on.

#include <random>

#include "core/hash.hpp"
#include "model_folder.hpp"
#include "resume/blame.hpp"
#include "resume/way_back.hpp"
#include "support/files.hpp"

namespace weft::test {
namespace {

using Counts = std::map<std::string, int64_t>;

constexpr int64_t kEpoch = 37;
constexpr int64_t kUpdates = 400;

int64_t batch_number(int64_t epoch, int64_t batch) {
  return (epoch - 1) * kEpoch + batch;
}

struct Poison {
  enum class Kind { not_finite, spiking, silent, harmless_spike };

  Kind kind = Kind::not_finite;
  int64_t delay = 0;  // the finite updates between it and the divergence
};
using Kind = Poison::Kind;
using Poisons = std::map<int64_t, Poison>;  // by the number of the batch, over all epochs

struct Weights {
  uint64_t hash = 0;
  std::optional<int64_t> updates_left;  // once they are wrecked
  bool has_high_loss = false;

  void train(int64_t batch) { hash = hash_bytes(std::to_string(batch), hash); }
};

struct Killed {};

class Trial {
 public:
  // A calm run has no save, no kill and no fault.
  Trial(Poisons poisons, unsigned seed, bool is_calm, Counts& counts)
      : poisons_(std::move(poisons)), random_(seed), is_calm_(is_calm), counts_(counts), hosts_(1 + below(2)) {
    options_.schedule.lr = {1e-3};
    options_.on_divergence = OnDivergence::rewind;
    options_.save.retention = {.save_interval_updates = 1 + below(30),
                               .keep_interval_updates = 1,
                               .no_epoch_checkpoints = true,
                               .no_last_checkpoints = chance(5)};
    audit_interval_ = 1 + below(40);
  }

  // Nothing if it stops for divergence.
  std::optional<uint64_t> play() {
    for (std::optional<WayBack> rewind;;) {
      try {
        launch(std::exchange(rewind, std::nullopt));
        if (!train(rewind)) return std::nullopt;
        if (!rewind) return weights_.hash;
      } catch (const Killed&) {
        ++counts_["kills"];
        is_faulty_ = false;
        if (hosts_.size() == 2 && chance(4) && !hosts_[0].files.empty()) hosts_[1] = {};  // a new host in its place
      }
    }
  }

  const ModelFolder& folder() const { return hosts_.front(); }
  const Rewinds& rewinds() const { return progress_.rewinds; }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  bool chance(int one_in) { return !is_calm_ && below(one_in) == 0; }

  std::optional<CheckpointHeader> newest_in(const std::vector<FolderView>& folders) const {
    const std::optional<SaveLocation> place = newest_save(folders);
    if (!place) return std::nullopt;
    return hosts_[place->folder->group].files.at(place->file->name)->header;
  }

  void launch(std::optional<WayBack> way) {
    LaunchFacts facts{
        {.run_id = std::to_string(++launch_), .progress = {.epoch_batches = kEpoch, .batches_per_update = 1}}};
    for (const ModelFolder& host : hosts_)
      facts.folders.push_back({"run", "host", static_cast<int>(facts.folders.size()), host.survey()});
    std::optional<CheckpointHeader> source = facts.newest = newest_in(facts.folders);
    LaunchDecision decision = decide_launch(options_, facts);
    if (!way) {
      way = way_back_from(faults_, facts, decision);
      EXPECT_TRUE(!way || fault_is_open_) << "the run goes back twice for one fault";
    }
    if (way) {
      source = newest_in(folders_on(*way, facts));
      decision = decide_return(options_, facts, *way, source);
      check_return(*way, source);
    }
    header_ = decision.header;
    weights_ = source ? saved_.at(source->lineage.id) : Weights{};
    if (way && !is_calm_) save({}, false);
  }

  void check_return(const WayBack& way, const std::optional<CheckpointHeader>& source) {
    const bool is_fault = way.cause == WayBack::Cause::fault;
    ++counts_[fmt::format("returns to {} after a {}", source ? "a save" : "the start",
                          is_fault ? "fault" : "divergence")];
    if (source) {
      EXPECT_LE(source->progress.work(), way.work);
      return;
    }
    for (const auto& [id, work] : published_)
      EXPECT_FALSE(way.from.lineage.includes(id) && work <= way.work) << "retention has left no way back";
  }

  // Returns false if the run stops.
  bool train(std::optional<WayBack>& rewind) {
    while (progress_.updates < kUpdates) {
      if (chance(150) && !is_faulty_) throw Killed{};  // or the fault would go unnoticed
      const Update next = Update::after(progress_);
      const int64_t batch = batch_number(next.epoch, next.batches.begin);
      const Poison* poison = poisons_.contains(batch) ? &poisons_.at(batch) : nullptr;
      if (passed_over(progress_, next) != nullptr) {
        next.mark_done(progress_);
      } else if (weights_.updates_left == 0 || (poison != nullptr && poison->kind == Kind::not_finite)) {
        const std::optional<Blame> blame = decide_blame(progress_, next, 1000);
        if (!blame) return false;
        progress_.rewinds = blame->rewinds;
        if (!blame->back_to) continue;
        rewind = {WayBack::Cause::divergence, header_, *blame->back_to};
        return true;
      } else {
        apply(next, batch, poison);
      }
      if (const auto names = kept_names(options_.save.retention, progress_, std::nullopt);
          !names.empty() && !is_calm_) {
        save(names, false);
      } else if (chance(15) && progress_.updates < kUpdates - 1) {
        save({}, true);
      }
    }
    if (!is_calm_) save({}, false);
    return true;
  }

  void apply(const Update& update, int64_t batch, const Poison* poison) {
    update.mark_done(progress_);
    ++progress_.updates;
    is_faulty_ |= chance(300);
    weights_.train(is_faulty_ ? -1 : batch);
    if (weights_.updates_left) --*weights_.updates_left;
    if (poison != nullptr && poison->kind != Kind::harmless_spike && !weights_.updates_left) {
      weights_.updates_left = poison->delay;
      weights_.has_high_loss = poison->kind == Kind::spiking;
    }
    const bool spiked = weights_.has_high_loss || (poison != nullptr && poison->kind == Kind::harmless_spike);
    if (spiked) progress_.spikes.add(progress_.work(), 1);
    progress_.spikes.follow(progress_.work(), spiked ? 2 : 1, {});
    note_update(progress_, update, spiked, Verdict::not_compared);
    if (progress_.updates % audit_interval_ == 0 || progress_.updates == kUpdates) audit();
  }

  void audit() {
    if (!is_faulty_) {
      progress_.audited_work = progress_.work();
      return;
    }
    Lineage lineage = header_.lineage;
    lineage.advance(launch_, INT64_MAX);
    faults_.push_back({lineage, progress_.audited_work});
    fault_is_open_ = true;
    ++counts_["faults"];
    throw Killed{};
  }

  void save(std::vector<std::string> names, bool by_clock) {
    const RetentionOptions& retention = options_.save.retention;
    const bool ends = progress_.updates == kUpdates;
    set_fallbacks(options_, ends, header_);
    header_.lineage.advance(launch_, below(1000));
    header_.by_clock = by_clock;
    if (!retention.no_last_checkpoints) names.emplace_back(kLastCheckpoint);
    if (names.empty()) names.push_back(update_name(progress_.epoch, progress_.updates));
    saved_[header_.lineage.id] = weights_;
    published_[header_.lineage.id] = progress_.work();
    const auto made = std::make_shared<const Save>(Save{header_});
    for (ModelFolder& host : hosts_) {
      host.carry_out(retention, made, names, Soundness::of(progress_, false));
      host.carry_out(retention, made, {}, Soundness::of(progress_, true));
    }
    fault_is_open_ = false;
  }

  Poisons poisons_;
  std::mt19937 random_;
  bool is_calm_;
  Counts& counts_;
  std::vector<ModelFolder> hosts_;
  TrainOptions options_{.schedule = {.max_update = kUpdates}};
  int64_t audit_interval_ = 1;
  std::map<SaveId, Weights> saved_;
  std::map<SaveId, int64_t> published_;
  std::vector<Fault> faults_;
  bool fault_is_open_ = false;  // no save has followed the last

  uint64_t launch_ = 0;
  CheckpointHeader header_;
  Progress& progress_ = header_.progress;
  Weights weights_;
  bool is_faulty_ = false;
};

Poison any_poison(std::mt19937& random) {
  const auto kind = static_cast<Kind>(random() % 4);
  return {kind, static_cast<int64_t>(random() % (kind == Kind::silent ? 4 : 40))};
}

uint64_t hash_without(const Poisons& poisons) {
  Weights weights;
  for (int64_t batch = 0, updates = 0; updates < kUpdates; ++batch) {
    if (poisons.contains(batch) && poisons.at(batch).kind != Kind::harmless_spike) continue;
    weights.train(batch);
    ++updates;
  }
  return weights.hash;
}

TEST(GoingBack, APoisonedBatchCostsItsOwnUpdateWhateverElseBefallsTheRun) {
  Counts counts;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Poisons poisons;
    for (const int64_t first : {0, 150, 300}) poisons[first + static_cast<int64_t>(random() % 40)] = any_poison(random);
    Trial run(poisons, seed, false, counts);
    EXPECT_EQ(run.play(), hash_without(poisons)) << "seed " << seed;
    for (const auto& [name, save] : run.folder().files) {
      const bool is_by_clock = save->header.by_clock;
      EXPECT_TRUE(FileName(name).kind != FileName::Kind::spare || is_by_clock)
          << name << " is left, with seed " << seed;
    }
  }
  for (const char* event : {"kills", "faults", "returns to a save after a fault", "returns to the start after a fault",
                            "returns to a save after a divergence", "returns to the start after a divergence"}) {
    EXPECT_GT(counts[event], 3) << event;
    fmt::print("{}: {}\n", event, counts[event]);
  }
}

// Here sound batches may be lost too, but only from where a suspect lies: among the latest four updates at a
// divergence, or the three before a spike.
TEST(GoingBack, CrowdedPoisonsEndAlikeWithAnySavesKillsAndFaults) {
  Counts counts;
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Poisons poisons;
    for (int count = 0; count < 6; ++count) poisons[static_cast<int64_t>(random() % 120)] = any_poison(random);
    Trial calm(poisons, seed, true, counts);
    const std::optional<uint64_t> hash = calm.play();
    EXPECT_EQ(Trial(poisons, seed, false, counts).play(), hash);

    Poisons recorded;
    for (const std::vector<BatchSpan>* passes : {&calm.rewinds().not_finite, &calm.rewinds().blamed}) {
      for (const BatchSpan& pass : *passes) {
        const int64_t first = batch_number(pass.epoch, pass.begin);
        EXPECT_NE(poisons.lower_bound(first - 4), poisons.upper_bound(first + 4)) << "no poison is near " << first;
        for (int64_t batch = first; batch < batch_number(pass.last_epoch, pass.end); ++batch) recorded[batch] = {};
      }
    }
    EXPECT_EQ(hash, hash_without(recorded));
    for (const auto& [batch, poison] : poisons)
      EXPECT_TRUE(poison.kind == Kind::harmless_spike || recorded.contains(batch)) << batch;
  }
}

TEST(GoingBack, ASpikeDoesNotHideTheBatchThatDidTheHarm) {
  Counts counts;
  const Poisons poisons{{14, {Kind::silent, 3}}, {17, {Kind::harmless_spike}}};
  EXPECT_EQ(Trial(poisons, 0, true, counts).play(), hash_without(poisons));
}

TEST(GoingBack, PoisonsInARowAreEachPassedOverOnTheSpot) {
  Counts counts;
  const Poisons poisons{{kEpoch - 2, {}}, {kEpoch - 1, {}}, {kEpoch, {}}, {kEpoch + 2, {}}};
  EXPECT_EQ(Trial(poisons, 0, true, counts).play(), hash_without(poisons));
  EXPECT_THAT(counts, testing::IsEmpty());
}

}  // namespace
}  // namespace weft::test
