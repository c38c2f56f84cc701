#pragma once

#include "app/flags.hpp"
#include "app/memory_flags.hpp"
#include "train/options.hpp"

namespace weft {

// The flags that describe a training run. Flags keeps references into this, so it must not move after declare().
struct TrainFlags {
  TrainOptions options;
  std::string task;
  std::string criterion = "cross_entropy";
  MemoryFlags memory;

  void declare(Flags& flags);

  // Throws InputError for flags that are missing or contradict each other, and notes those that have no effect.
  void check(Flags& flags);
};

}  // namespace weft
