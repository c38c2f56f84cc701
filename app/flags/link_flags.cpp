#include "app/flags/train_groups.hpp"

namespace weft {

void declare_link(Flags& flags, LinkOptions& link) {
  flags.section("Slow links", Flags::Scope::job);
  flags.add_choice(
      "wire-format", link.wire_format,
      Names<WireFormat>{{{"fp32", WireFormat::fp32}, {"bf16", WireFormat::bf16}, {"int8", WireFormat::int8}}},
      "The type in which gradients and merges travel between replicas.");
  flags.add("local-updates", link.local_updates,
            "DiLoCo: replicas train apart, and merge every this many updates; 0 is off.", {0, 1e9});
  flags.add("local-updates-after", link.local_updates_after,
            "Synchronous updates before the replicas go apart. By default 8 x --local-updates, and at most 200.");
  flags.add("outer-lr", link.outer_lr, "The learning rate of the step that merges the replicas.", {1e-6, 10});
  flags.add("outer-momentum", link.outer_momentum, "The Nesterov momentum of the step that merges the replicas.",
            kFraction);
}

void check_link(Flags& flags, const TrainOptions& options) {
  const LinkOptions& link = options.solver.link;
  const bool is_local = link.local_updates > 0;
  if (options.solver.reproducible && (is_local || link.wire_format != WireFormat::fp32)) {
    throw InputError("--reproducible cannot be given with {}, whose results depend on the layout. Leave one out.",
                     is_local ? "--local-updates" : "--wire-format bf16 or int8");
  }
  flags.note_unless(is_local, {"local-updates-after", "outer-lr", "outer-momentum"}, "without --local-updates");
  const int64_t last = options.schedule.max_update;
  flags.note_unless(
      !is_local || last == 0 || last > link.synchronous_updates(), {"local-updates"},
      fmt::format("before --max-update, since the first {} updates are synchronous (--local-updates-after)",
                  link.synchronous_updates()));
}

}  // namespace weft
