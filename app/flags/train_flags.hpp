#pragma once

#include "app/command.hpp"
#include "app/flags/train_groups.hpp"
#include "run/start_model.hpp"

namespace weft {

// The flags that describe a training run. Flags keeps references into this, so it must not move after declare().
struct TrainFlags {
  TrainOptions options;
  std::string task;
  std::string criterion = "cross_entropy";
  std::string new_tokens;
  MemoryFlags memory;

  void declare(Flags& flags);

  // Throws InputError for flags that are missing or contradict each other, and notes those that have no effect.
  void check(Flags& flags);

  // Collective. Reads what --finetune-from-model says of itself, and ends the checks that had to wait for that.
  void open_start_model(const Job& job, decltype(describe_start)* describe = describe_start);

 private:
  void check_against_arch(Flags& flags) const;
  void adapt_start_model(const Flags& flags);
};

}  // namespace weft
