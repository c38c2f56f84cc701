#pragma once

#include "app/flags/flags.hpp"
#include "batch/batch_plan.hpp"
#include "comm/backend.hpp"
#include "families/family.hpp"
#include "tokenize/tokenizer_options.hpp"

// Flags that several commands have. Each function adds to the section that is open.
namespace weft {

void declare_task(Flags& flags, std::string& task);
void declare_arch(Flags& flags, ModelOptions& model, bool trains);
void declare_batches(Flags& flags, BatchOptions& batches);
void declare_precision(Flags& flags, DType& chosen,
                       const std::string& help = "Compute with weights and activations in");
void declare_device(Flags& flags, BackendOptions& backend);
void declare_placement(Flags& flags, BackendOptions& backend, std::string& shard_size);

// Refuses a --task that the arch does not do, and notes the flags of the other task.
void check_task(Flags& flags, const std::string& task, const std::string& arch, bool translates);

// The names that declare_arch() adds.
std::vector<std::string> arch_flag_names();

// --bpe and its files, in a section of their own.
void declare_base_model(Flags& flags, Path& base_model);
void declare_tokenizer(Flags& flags, TokenizerOptions& options);

}  // namespace weft
