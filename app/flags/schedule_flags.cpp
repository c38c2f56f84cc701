#include "app/flags/train_groups.hpp"

namespace weft {
namespace {

// Only cosine and wsd have a floor. Beside any other, the flag comes from a script for fairseq 0.10 or older.
void take_old_min_lr(Flags& flags, TrainOptions& options) {
  const std::string& name = options.schedule.lr_scheduler;
  if (!flags.given("min-lr") || name == "cosine" || name == "wsd") return;
  flags.note_unless(!flags.given("stop-min-lr"), {"min-lr"}, "beside --stop-min-lr");
  if (flags.given("stop-min-lr")) return;
  options.stop_min_lr = options.schedule.min_lr;
  flags.note(
      "--min-lr is taken as --stop-min-lr, of which it is the old name, since the schedule is not cosine or wsd");
}

}  // namespace

void declare_schedule(Flags& flags, ScheduleOptions& schedule) {
  flags.section("Learning rate", Flags::Scope::job);
  flags.add_custom(
      "lr", [&schedule](const std::string& text) { schedule.lr = parse_reals(text, {0, 1e30}); },
      [&schedule] { return show_reals(schedule.lr); },
      "The peak rate, which training needs. Under `fixed`, a list gives one per epoch.");
  flags.add_one_of(
      "lr-scheduler", schedule.lr_scheduler, Schedule::names(),
      "The schedule. fixed is constant, polynomial_decay is linear by default, and wsd is warmup-stable-decay.");
  flags.add("warmup-updates", schedule.warmup_updates,
            "Updates over which the rate rises to --lr. By default 4000 for inverse_sqrt, or else 0.");
  schedule.for_each_own_flag([&](const char* name, auto& member, double least, const char* users, const char* help) {
    flags.add(name, member, fmt::format("{}: {}", users, help), {least});
  });
  flags.add("min-lr", schedule.min_lr, "cosine, wsd: the floor. Otherwise the old name of --stop-min-lr.");
}

void check_schedule(Flags& flags, TrainOptions& options) {
  if (options.schedule.warmup_init_lr.value_or(0) < 0) options.schedule.warmup_init_lr.reset();  // fairseq's "unset"
  take_old_min_lr(flags, options);
  const bool only_holds = options.schedule.lr_scheduler == "wsd" && options.schedule.decay_updates == 0;
  flags.note_unless(!only_holds, {"min-lr"}, "with --decay-updates 0");
  options.schedule.for_each_own_flag([&](const char* name, auto&, double, std::string_view users, const char*) {
    flags.note_unless(users.find(options.schedule.lr_scheduler) != std::string_view::npos, {name},
                      "with this --lr-scheduler");
  });
}

}  // namespace weft
