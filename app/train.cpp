#include "app/command.hpp"
#include "app/train_flags.hpp"
#include "comm/abort.hpp"
#include "comm/stop_vote.hpp"
#include "train/trainer.hpp"

namespace weft {
namespace {

class TrainCommand final : public Command {
 public:
  void declare(Flags& flags) override { train_.declare(flags); }

  void check(Flags& flags) override {
    flags.require("data", "the folder that `weft prep` wrote");
    train_.check(flags);
    flags.require("lr", "the peak learning rate, such as 6e-4 for a new model or 2e-5 for a pretrained one");
    catch_stop_signals();
  }

  int run(const Job& job) override {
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
