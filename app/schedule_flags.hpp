#pragma once

#include "app/flags.hpp"
#include "train/options.hpp"

namespace weft {

// The flags of the learning rate. The check notes those that the schedule does not use.
void declare_schedule(Flags& flags, ScheduleOptions& schedule);
void check_schedule(Flags& flags, TrainOptions& options);

}  // namespace weft
