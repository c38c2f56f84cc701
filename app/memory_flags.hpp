#pragma once

#include "app/flags.hpp"
#include "train/options.hpp"

namespace weft {

// The flags of a training run that say where its state is kept.
struct MemoryFlags {
  std::string ddp_backend = "fully_sharded";

  // Adds to the section that is open.
  void declare(Flags& flags, TrainOptions& options);
  void check(Flags& flags) const;
};

}  // namespace weft
