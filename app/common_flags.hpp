#pragma once

#include "app/flags.hpp"
#include "comm/backend.hpp"
#include "data/batch_plan.hpp"
#include "model/config.hpp"

// Flags that several commands have. Each function adds to the section that is open.
namespace weft {

void declare_task(Flags& flags, std::string& task);
void declare_arch(Flags& flags, ModelOptions& model);
void declare_batches(Flags& flags, BatchOptions& batches);
void declare_precision(Flags& flags, BackendOptions& backend);
void declare_device(Flags& flags, BackendOptions& backend);
void declare_placement(Flags& flags, BackendOptions& backend, std::string& shard_size);

// The names that declare_arch() adds.
std::vector<std::string> arch_flag_names();

}  // namespace weft
