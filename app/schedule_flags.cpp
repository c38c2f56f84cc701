#include "app/schedule_flags.hpp"

namespace weft {
namespace {

// Only the cosine schedule has a floor. Beside any other, the flag comes from a script for fairseq 0.10 or older.
void take_old_min_lr(Flags& flags, TrainOptions& options) {
  if (!flags.given("min-lr") || options.schedule.kind == ScheduleKind::cosine) return;
  flags.note_unless(!flags.given("stop-min-lr"), {"min-lr"}, "beside --stop-min-lr");
  if (flags.given("stop-min-lr")) return;
  options.stop_min_lr = options.schedule.min_lr;
  flags.note("--min-lr is taken as --stop-min-lr, of which it is the old name, since the schedule is not cosine");
}

}  // namespace

void declare_schedule(Flags& flags, ScheduleOptions& schedule) {
  flags.section("Learning rate", Flags::Scope::job);
  flags.add_custom(
      "lr", [&schedule](const std::string& text) { schedule.lr = parse_reals(text, {0, 1e30}); },
      [&schedule] { return show_reals(schedule.lr); },
      "The peak rate, which training needs. Under `fixed`, a list gives one per epoch.");
  flags.add_choice("lr-scheduler", schedule.kind,
                   Names<ScheduleKind>{{{"fixed", ScheduleKind::fixed},
                                        {"polynomial_decay", ScheduleKind::polynomial_decay},
                                        {"inverse_sqrt", ScheduleKind::inverse_sqrt},
                                        {"cosine", ScheduleKind::cosine}}},
                   "The schedule.");
  flags.add("warmup-updates", schedule.warmup_updates, "By default 4000 for inverse_sqrt, or else 0.");
  flags.add("warmup-init-lr", schedule.warmup_init_lr, "inverse_sqrt, cosine: where the warm-up starts.", {-1});
  flags.add("total-num-update", schedule.total_num_update, "polynomial_decay: its end. By default --max-update.",
            kPositive);
  flags.add("end-learning-rate", schedule.end_learning_rate, "polynomial_decay: the last rate.");
  flags.add("power", schedule.power, "polynomial_decay: the exponent.");
  flags.add("min-lr", schedule.min_lr, "cosine: the floor. Otherwise the old name of --stop-min-lr.");
  flags.add("lr-period-updates", schedule.lr_period_updates, "cosine: the first period. By default up to --max-update.",
            kPositive);
  flags.add("t-mult", schedule.t_mult, "cosine: how much longer each period is.", kPositive);
  flags.add("lr-shrink", schedule.lr_shrink, "cosine: how much lower each period is.");
}

void check_schedule(Flags& flags, TrainOptions& options) {
  if (options.schedule.warmup_init_lr.value_or(0) < 0) options.schedule.warmup_init_lr.reset();  // fairseq's "unset"
  take_old_min_lr(flags, options);
  const ScheduleKind kind = options.schedule.kind;
  const std::string schedule = "with this --lr-scheduler";
  flags.note_unless(kind == ScheduleKind::inverse_sqrt || kind == ScheduleKind::cosine, {"warmup-init-lr"}, schedule);
  flags.note_unless(kind == ScheduleKind::polynomial_decay, {"total-num-update", "end-learning-rate", "power"},
                    schedule);
  flags.note_unless(kind == ScheduleKind::cosine, {"lr-period-updates", "t-mult", "lr-shrink"}, schedule);
}

}  // namespace weft
