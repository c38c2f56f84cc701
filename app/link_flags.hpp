#pragma once

#include "app/flags.hpp"
#include "train/options.hpp"

namespace weft {

// The flags for slow links between replicas.
void declare_link(Flags& flags, LinkOptions& link);
void check_link(Flags& flags, const TrainOptions& options);

}  // namespace weft
