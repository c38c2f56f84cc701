// Single bits of a rank's state flip at seeded moments of real runs. Each must end its run with that rank's name, and
// reach no checkpoint. The linker gives this program three hooks into the libraries, so `weft` needs no switch for it.

#include <random>
#include <thread>

#include "app/command.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "health/recorder.hpp"
#include "support/mpi_main.hpp"
#include "support/program.hpp"
#include "support/saved_files.hpp"
#include "train/solver.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kUpdates = 6;

struct Target {
  Tensor values;
  Device* device = nullptr;
  bool rests = true;  // otherwise merges compute in it, and it is state only while the model runs
};

// Every op and every change of phase is a tick, and a moment for a flip.
class Flipper {
 public:
  void plan(std::optional<int64_t> tick, uint64_t seed) {
    *this = {};
    due_ = tick;
    seed_ = seed;
  }
  void attach(Solver* solver) { solver_ = solver; }

  int64_t spoiled_copy = -1;  // the update whose save gets a flip in its copy

  int64_t ticks() const { return ticks_; }  // before the last update
  int64_t flipped_in() const { return flipped_in_; }

  void tick() {
    if (solver_ == nullptr) return;
    const activity::Snapshot now = activity::snapshot();
    if (now.update == kUpdates) is_late_ = true;
    if (!is_late_) ++ticks_;
    if (!due_ || (ticks_ <= *due_ && !is_late_)) return;
    std::mt19937_64 random(seed_);
    const std::vector<Target> all = targets();
    const Target target = all[random() % all.size()];
    if (!target.rests && now.phase != Phase::forward && now.phase != Phase::backward) return;
    due_.reset();
    flipped_in_ = now.update;
    const Tensor element = target.values.matrix(static_cast<int64_t>(random() % target.values.size()), 1, 1);
    uint32_t bits = 0;
    target.device->download(&bits, element);
    target.device->synchronize();
    bits ^= 1U << (random() % (8 * element.bytes()));
    target.device->upload(element, &bits);
    target.device->synchronize();
  }

 private:
  std::vector<Target> targets() const {
    const RunState state = solver_->state();
    const ShardedModel& model = solver_->model();
    const bool rests = !solver_->trains_apart();
    std::vector<Target> all{{state.arrays[0], state.device, rests},
                            {state.arrays[1], state.device},
                            {state.arrays[2], state.device},
                            {model.weights.working_copy(), state.device, rests}};
    if (model.frozen) all.push_back({model.frozen->weights.master(), state.device});
    for (const ReplicaState::Array& array : state.replicas.arrays) all.push_back({array.local, array.device, false});
    std::erase_if(all, [](const Target& target) { return target.values.empty(); });
    return all;
  }

  Solver* solver_ = nullptr;
  std::optional<int64_t> due_;
  uint64_t seed_ = 0;
  int64_t ticks_ = 0;
  int64_t flipped_in_ = -1;
  bool is_late_ = false;
};

Flipper flipper;
const std::thread::id main_thread = std::this_thread::get_id();

class Flips : public testing::Test {
 protected:
  void SetUp() override {
    log::set_enabled(false);
    world().on_root([&] {
      write_file(folder_ / "train.txt", sample_text(60, 1));
      write_file(folder_ / "valid.txt", sample_text(2, 2));
    });
    run(*make_prep_command(),
        fmt::format("--trainpref {0}/train.txt --validpref {0}/valid.txt --destdir {0}/data", folder_.string()));
  }

  static void run(Command& command, const std::string& line) {
    Flags flags;
    command.declare(flags);
    flags.parse(words(line));
    command.check(flags);
    command.run({world(), flags, 300});
  }

  // Returns the incident that has ended it, if any.
  std::optional<Incident> train(const std::string& more) const {
    world().on_root([&] { std::filesystem::remove_all(folder_ / "run"); });
    activity::set_update(0);
    std::optional<Incident> incident;
    try {
      run(*make_train_command(),
          fmt::format("{0}/data --save-dir {0}/run --arch transformer_lm_gpt2_tiny --decoder-layers 1 "
                      "--decoder-embed-dim 16 --decoder-ffn-embed-dim 24 --decoder-attention-heads 2 "
                      "--tokens-per-sample 8 --batch-size 1 "
                      "--lr 0.01 --threads 1 --max-update {1} --save-interval-updates 2 {2} {3}",
                      folder_.string(), kUpdates, device_flags(), more));
    } catch (const FaultError& error) {
      incident = error.incident();
    }
    flipper.attach(nullptr);
    world().all().barrier();
    return incident;
  }

  // The flips are shared out among the variants.
  void expect_all_caught(int flips, const std::string& layout, const Words& variants) const {
    std::mt19937_64 random(hash_bytes(layout));
    for (const std::string& variant : variants) {
      const std::string flags = fmt::format("{} {}", layout, variant);
      flipper.plan(std::nullopt, 0);
      ASSERT_FALSE(train(flags)) << "a false alarm with " << flags;
      const int64_t ticks = flipper.ticks();
      const SavedFiles healthy = world().is_root() ? saved_files(folder_ / "run") : SavedFiles{};
      for (int flip = 0; flip < ceil_div(flips, std::ssize(variants)); ++flip) {
        const auto rank = static_cast<int>(random() % world().size());
        const auto tick = static_cast<int64_t>(random() % ticks);
        SCOPED_TRACE(fmt::format("flip {} with {}, on rank {} at tick {} of {}", flip, flags, rank, tick, ticks));
        flipper.plan(rank == world().rank() ? std::optional(tick) : std::nullopt, random());
        expect_caught(train(flags), rank, healthy);
      }
    }
  }

  void expect_caught(const std::optional<Incident>& incident, int rank, const SavedFiles& healthy) const {
    const int64_t update = world().all().reduced(flipper.flipped_in(), Communicator::Op::max);
    ASSERT_TRUE(incident) << "in update " << update;
    EXPECT_EQ(incident->kind, Incident::Kind::changed_state) << incident->cause;
    EXPECT_THAT(incident->ranks, ElementsAre(rank));
    EXPECT_THAT(incident->hosts, ElementsAre(host_name()));
    EXPECT_THAT(incident->cause, HasSubstr(world().name_of(rank)));
    EXPECT_LE(incident->update, update + 2);
    if (!world().is_root()) return;
    for (const auto& [name, state] : saved_files(folder_ / "run")) {
      ASSERT_TRUE(state) << name;
      EXPECT_LE(state->updates, update) << name;
      EXPECT_EQ(state, healthy.at(fmt::format("checkpoint_1_{}.h5", state->updates))) << name;
    }
  }

  TempDir own_;
  Path folder_ = world().all().broadcast(own_.path().string(), 0);
};

TEST_F(Flips, InASavesCopyKeepItFromBeingPublished) {
  for (const int rank : {0, 1}) {
    flipper.plan(std::nullopt, 0);
    if (rank == world().rank()) flipper.spoiled_copy = 4;
    const std::optional<Incident> incident = train("--shard-size 2 --disable-validation");
    ASSERT_TRUE(incident);
    EXPECT_THAT(incident->cause, HasSubstr("save's copy of the second moment of " + world().name_of(rank)));
    if (!world().is_root()) continue;
    EXPECT_THAT(files_below(folder_ / "run"),
                ElementsAre("checkpoint_1_2.h5", "checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
    EXPECT_EQ(state_if_whole(folder_ / "run/checkpoint_last.h5").value().updates, 2);
  }
}

// In each setting. tests/soak.sh asks for more.
int flips() {
  return std::stoi(environment("WEFT_SOAK_FLIPS", environment("WEFT_TEST_DEVICE") == "cuda" ? "20" : "60"));
}

TEST_F(Flips, AreCaughtOnOneReplica) {
  expect_all_caught(
      flips(), "--shard-size 2",
      {"", "--bf16 --optimizer muon", "--bf16 --state-precision bf16", "--bf16 --cpu-offload",
       "--fp16 --fp16-init-scale 1048576 --disable-validation", "--lora-rank 2", "--reproducible --freeze fc1.weight"});
}

TEST_F(Flips, AreCaughtOnSeveralReplicas) {
  expect_all_caught(flips(), "--shard-size 1",
                    {"", "--hash-interval 1 --disable-validation", "--wire-format int8 --cpu-offload",
                     "--optimizer muon --state-precision bf16 --bf16"});
}

TEST_F(Flips, AreCaughtWithLocalUpdates) {
  expect_all_caught(flips(), "--shard-size 1 --local-updates 3 --local-updates-after 1",
                    {"", "--bf16 --wire-format int8", "--bf16 --cpu-offload --wire-format bf16", "--lora-rank 2"});
}

}  // namespace
}  // namespace weft::test

void real_tick() asm("__real_" WEFT_TICK);
void tick_and_flip() asm("__wrap_" WEFT_TICK);
void tick_and_flip() {
  real_tick();
  if (std::this_thread::get_id() == weft::test::main_thread) weft::test::flipper.tick();
}

void real_seal(weft::Solver* solver, int64_t updates) asm("__real_" WEFT_SEAL);
void seal_and_attach(weft::Solver* solver, int64_t updates) asm("__wrap_" WEFT_SEAL);
void seal_and_attach(weft::Solver* solver, int64_t updates) {
  real_seal(solver, updates);
  weft::test::flipper.attach(solver);
}

using TakeCopy = weft::RunState(weft::StateCopy*, const weft::RunState&, bool, const weft::StateGuard&);
TakeCopy real_take asm("__real_" WEFT_TAKE);
TakeCopy take_and_flip asm("__wrap_" WEFT_TAKE);
weft::RunState take_and_flip(weft::StateCopy* room, const weft::RunState& state, bool with_arrays,
                             const weft::StateGuard& guard) {
  weft::RunState copy = real_take(room, state, with_arrays, guard);
  if (weft::activity::snapshot().update == weft::test::flipper.spoiled_copy) *copy.arrays.back().data ^= std::byte{1};
  return copy;
}
