#include "app/loaded_model.hpp"

#include "app/common_flags.hpp"
#include "checkpoint/checksum.hpp"
#include "core/log.hpp"
#include "train/memory_plan.hpp"
#include "train/summary.hpp"
#include "train/training_data.hpp"

namespace weft {

void ModelFlags::declare(Flags& flags) {
  flags.section("Model", Flags::Scope::host);
  flags.add("path", path, "A checkpoint, or a .safetensors file with fairseq's names.");
  flags.add("data", data, "DATA: the folder of token files.");
  flags.section("Ranks and precision", Flags::Scope::job);
  declare_placement(flags, backend, shard_size);
  declare_precision(flags, backend);
  flags.section("For a .safetensors file", Flags::Scope::job);
  declare_task(flags, task);
  declare_arch(flags, arch);
}

LoadedModel::LoadedModel(const ModelFlags& flags, const Job& job, const CorpusInfo* corpus, int64_t tokens_per_sample)
    : mesh_(job.world, flags.shard_size) {
  job.world.together([&] {
    file_.emplace(flags.path);
    if (const CheckpointReader* checkpoint = file_->checkpoint()) {
      config_ = checkpoint->header().model;
      tokenizer_ = checkpoint->tokenizer();
      if (corpus != nullptr) check_same_vocabulary(*corpus, config_.vocabulary, tokenizer_, flags.path);
      for (const std::string& name : arch_flag_names()) {
        if (job.flags.given(name)) log::warn("--{} has no effect, since a checkpoint describes its own model", name);
      }
    } else {
      job.flags.require("arch", "a .safetensors file does not say what model it holds");
      job.flags.require("data", "a .safetensors file holds no vocabulary");
      config_ = configure_model(flags.arch, corpus->vocabulary, tokens_per_sample);
    }
    if (tokenizer_.kind.empty() && corpus != nullptr) tokenizer_ = corpus->tokenizer;
  });
  BackendOptions backend = flags.backend;
  backend.timeout_seconds = job.heartbeat_timeout;
  backend_ = open_backend(mesh_, backend);
}

ShardedModel& LoadedModel::load(const ModelUse& use) {
  Arena counter;
  log_setup(mesh_, backend_, ShardedModel(config_, use, false, mesh_.layout(), mesh_.seat(), backend_, counter).model,
            use.dtype);
  plan_memory(counter, device(), mesh_.world());
  arena_ = Arena(device());
  mesh_.world().together([&] { model_.emplace(config_, use, false, mesh_.layout(), mesh_.seat(), backend_, arena_); });
  mesh_.world().together([&] { model_->model.prepare(); });
  file_->load(*model_, mesh_);
  if (mesh_.layout().groups() > 1) weights_hash(*model_, mesh_);  // hosts may have different files at one path
  return *model_;
}

}  // namespace weft
