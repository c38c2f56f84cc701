#include "app/flags/train_groups.hpp"

#include "core/limits.hpp"
#include "plan/planner.hpp"

namespace weft {
namespace {

// A switch that stands for one value of a setting. Turned off, it leaves another flag's value alone.
template <class T>
void add_shorthand(Flags& flags, const char* name, T& setting, T value, const char* help) {
  flags.add_switch(
      name,
      [&setting, value](bool on) {
        if (on || setting == value) setting = on ? value : T{};
      },
      [&setting, value] { return setting == value; }, help);
}

}  // namespace

void MemoryFlags::declare(Flags& flags, TrainOptions& options) {
  SolverOptions& solver = options.solver;
  flags.add("expert-parallel", solver.expert_parallel,
            "Divide each block's experts among this many ranks of a shard group, and send tokens to them.",
            {1, limits::kExperts});
  flags.add_choice("recompute", solver.recompute, recompute_names(),
                   "What the backward pass computes again: nothing, norms and activation functions, or whole blocks.");
  add_shorthand(flags, "checkpoint-activations", solver.recompute, Recompute::blocks,
                "The same as --recompute blocks.");
  add_shorthand(flags, "no-reshard-after-forward", solver.keep_gathered, {true},
                "Keep all weights gathered through an update. That is the default, where there is room, on GPUs and in "
                "groups that span nodes.");
  add_shorthand(flags, "reshard-after-forward", solver.keep_gathered, {false},
                "Free each block's gathered weights after use, even where there is room to keep them.");
  flags.add_custom(
      "reduce-every",
      [&solver](const std::string& text) {
        solver.reduce_once = reduction_names().find(text);
        if (solver.reduce_once || text == "auto") return;
        throw InputError("is not supported. Choose from auto, {}.", reduction_names().list());
      },
      [&solver] { return solver.reduce_once ? reduction_names().of(*solver.reduce_once) : "auto"; },
      "How often a shard group sums its gradients: micro-batch or update. auto takes update, where there is room, on "
      "GPUs and in groups that span nodes.");
  flags.add("cpu-offload", options.backend.cpu_offload,
            "On GPUs: keep weights, gradients and Adam's moments in host memory, and update them on the CPU.");
  flags.add_custom(
      "unit-size",
      [&options](const std::string& text) {
        options.unit_size = unit_size_names().find(text);
        if (options.unit_size || text == "auto") return;
        throw InputError("is not supported. Choose from auto, {}.", unit_size_names().list());
      },
      [&options] { return options.unit_size ? unit_size_names().of(*options.unit_size) : "auto"; },
      "How much is gathered at a time: a block, sublayer or matrix. auto takes the largest that fits.");
  flags.add_one_of("ddp-backend", ddp_backend,
                   {"fully_sharded", "pytorch_ddp", "c10d", "legacy_ddp", "no_c10d", "slowmo"},
                   "For fairseq's command lines. It has no effect: --shard-size decides how the model is sharded.");
}

void MemoryFlags::check(Flags& flags, const SolverOptions& solver) const {
  if (solver.reproducible && (solver.reduce_once == true || solver.reduce_precision != DType::f32)) {
    throw InputError("--reproducible cannot be given with {}, whose rounding depends on the layout. Leave one out.",
                     solver.reduce_once == true ? "--reduce-every update" : "--reduce-precision bf16");
  }
  if (solver.reproducible && solver.expert_parallel > 1) {
    throw InputError(
        "--reproducible cannot be given with --expert-parallel, since an expert then sums its gradient over the "
        "micro-batches of several ranks at once. Leave one out.");
  }
  if (solver.state_precision != DType::f32 && solver.link.local_updates > 0) {
    throw InputError(
        "--state-precision bf16 cannot be given with --local-updates, whose merges need the weights in fp32. Leave one "
        "out.");
  }
  for (const auto& [one, other] : {std::pair{"recompute", "checkpoint-activations"},
                                   std::pair{"reshard-after-forward", "no-reshard-after-forward"}}) {
    if (flags.given(one) && flags.given(other))
      flags.note(fmt::format("--{} and --{} set the same thing, so only the later one counts", one, other));
  }
  const char* instead = ddp_backend == "slowmo" ? "To let replicas train apart, give --local-updates."
                                                : "For a whole copy on every rank, give --shard-size 1.";
  flags.note_unless(ddp_backend == "fully_sharded", {"ddp-backend"},
                    fmt::format("as {}: Weft shards each copy of the model over --shard-size ranks, by default a "
                                "node, and sums the gradient between copies in every update. {}",
                                ddp_backend, instead));
}

}  // namespace weft
