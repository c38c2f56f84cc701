#pragma once

#include "comm/world.hpp"
#include "run/options.hpp"
#include "run/split.hpp"

namespace weft {

// New tokens all start from the mean row. While that is frozen a model cannot tell them apart, nor prefer one to all
// other tokens. Throws InputError if this run would have to. Not collective, but each rank reads only a part of
// `train`.
void check_new_tokens_can_be_learnt(const TrainOptions& options, const ModelSpec& model, const Split& train,
                                    const World& world);

}  // namespace weft
