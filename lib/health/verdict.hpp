#pragma once

namespace weft {

// What an audit has found out about an update that spiked or was not finite. It is the same on all ranks. There is no
// value for a faulty rank, since the audit then ends the job before the update is applied.
enum class Verdict {
  not_compared,   // the update needed no audit or got none, or its results could not be compared
  repeats_alike,  // so the cause is in the data or the model, and not in the hardware
};

}  // namespace weft
