#pragma once

#include "comm/backend.hpp"
#include "model/model.hpp"

// What the user is shown as a job starts and ends.
namespace weft {

void log_setup(const Mesh& mesh, const Backend& backend, const Model& model, DType dtype);

// Of training. A dense model gets no line.
void log_experts(const ModelSpec& model);

// Collective. Each phase's least, mean and greatest time over the ranks.
void log_phase_times(const World& world);

}  // namespace weft
