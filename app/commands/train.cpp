#include <algorithm>

#include "app/command.hpp"
#include "app/flags/train_flags.hpp"
#include "checkpoint/folder/file_names.hpp"
#include "checkpoint/folder/lease.hpp"
#include "core/folder.hpp"
#include "health/abort.hpp"
#include "health/recorder.hpp"
#include "health/script_state.hpp"
#include "health/stop_vote.hpp"
#include "train/trainer.hpp"

namespace weft {
namespace {

// Two launches whose flags do not tell whether the user means to resume or to start anew.
void refuse_unclear_start(const Flags& flags, const SaveOptions& save) {
  if (flags.given("restore-file")) return;
  const auto has_run = [&] { return std::ranges::any_of(names_in(save.save_dir), is_named_like_a_checkpoint); };
  if (save.no_save && !flags.given("save-dir") && has_run()) {
    throw InputError(
        "{0} holds a run, from which this one would resume in spite of --no-save. To start anew, give another "
        "--save-dir. To go on from that run, give --save-dir {0}.",
        save.save_dir.string());
  }
  const Path pickle = save.save_dir / "checkpoint_last.pt";
  if (!flags.given("finetune-from-model") && is_present(pickle) && !has_run()) {
    throw InputError(
        "{} is fairseq's, and Weft cannot resume from it. To start from its weights, convert it with "
        "weft-from-fairseq and give --finetune-from-model. To start anew, give another --save-dir.",
        pickle.string());
  }
}

class TrainCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    train_.options.schedule.lr.clear();  // only a plan may do without a rate
    train_.declare(flags);
  }

  void check(Flags& flags) override {
    flags.require("data", "the folder that `weft prep` wrote");
    train_.check(flags);
    flags.require("lr", "the peak learning rate, such as 6e-4 for a new model or 2e-5 for a pretrained one");
    catch_stop_signals();
    if (const ScriptState& state = script_state(); !state.script.empty()) {
      restart_limit();  // a bad value is refused now, and not at the first failure
      Lease::succeed_earlier_launches(state.script, state.launch);
    }
  }

  int run(const Job& job) override {
    announce_launch(job.world);
    job.world.together([&] { refuse_unclear_start(job.flags, train_.options.save); });
    train_.open_start_model(job);
    TrainOptions& options = train_.options;
    options.backend.timeout_seconds = job.heartbeat_timeout;
    options.program = program_version();
    options.values = job.flags.values(Flags::Scope::host);
    return train(options, job.world) == Ending::stopped ? kExitStopped : 0;
  }

 private:
  TrainFlags train_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() {
  return std::make_unique<TrainCommand>();
}

}  // namespace weft
