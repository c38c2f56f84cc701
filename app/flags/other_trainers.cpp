#include "app/flags/other_trainers.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace weft {
namespace {

// Both between spaces.
struct Synonyms {
  const char* theirs;
  const char* ours;
};

constexpr auto kSynonyms = std::to_array<Synonyms>({
    {"model model-name-or-path model-path checkpoint", "finetune-from-model path model"},
    {"dataset datasets dataset-path data-path", "data trainpref"},
    {"output-dir dump-folder", "save-dir destdir out"},
    {"resume resume-from-checkpoint", "save-dir"},
    {"seq-len sequence-len max-seq-len max-seq-length block-size", "tokens-per-sample"},
    {"micro-batch-size local-batch-size per-device-train-batch-size", "batch-size"},
    {"gradient-accumulation-steps", "update-freq"},
    {"global-batch-size", "tokens-per-update"},
    {"steps max-steps", "max-update"},
    {"epochs num-epochs num-train-epochs", "max-epoch"},
    {"learning-rate", "lr"},
    {"lr-scheduler-type", "lr-scheduler"},
    {"warmup-ratio", "warmup-updates"},
    {"max-grad-norm max-norm", "clip-norm"},
    {"gradient-checkpointing activation-checkpoint", "recompute"},
    {"fsdp deepspeed data-parallel-shard-degree", "shard-size"},
    {"logging-steps log-freq", "log-interval"},
    {"save-steps", "save-interval-updates"},
    {"eval-steps", "validate-interval-updates"},
    {"target-modules lora-target-modules", "lora-targets"},
    {"max-new-tokens", "max-len-b"},
    {"num-beams", "beam"},
    {"do-sample", "sampling"},
    {"top-k", "sampling-topk"},
    {"top-p", "sampling-topp"},
});

}  // namespace

std::vector<std::string> names_in_weft(const std::string& name) {
  for (const Synonyms& entry : kSynonyms) {
    if (std::ranges::count(split(entry.theirs, ' '), name) > 0) return split(entry.ours, ' ');
  }
  return {};
}

}  // namespace weft
