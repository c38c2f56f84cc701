#include "optim/loss_scale.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"
#include "optim/spikes.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::HasSubstr;

void expect_rates(const ScheduleOptions& options, const std::vector<std::pair<int64_t, double>>& rates) {
  const Schedule schedule = Schedule::of(options);
  for (const auto& [completed, rate] : rates)
    EXPECT_NEAR(schedule.rate(completed, 1), rate, 1e-9) << "after " << completed;
}

// The rates in this file follow from fairseq's formulas.
TEST(Schedule, PolynomialDecay) {
  expect_rates({.lr_scheduler = "polynomial_decay", .lr = {1e-4}, .warmup_updates = 5, .total_num_update = 10},
               {{0, 0}, {1, 2e-5}, {5, 1e-4}, {6, 8e-5}, {9, 2e-5}, {10, 0}, {11, 0}});
  expect_rates({.lr_scheduler = "polynomial_decay", .lr = {1}, .max_update = 10, .end_learning_rate = 0.2, .power = 2},
               {{0, 1}, {5, 0.4}, {10, 0.2}});
}

TEST(Schedule, InverseSquareRoot) {
  expect_rates({.lr_scheduler = "inverse_sqrt", .lr = {1}}, {{0, 0}, {1000, 0.25}, {4000, 1}, {16000, 0.5}});
  expect_rates({.lr_scheduler = "inverse_sqrt", .lr = {1}, .warmup_updates = 4, .warmup_init_lr = 0.2},
               {{0, 0.2}, {2, 0.6}, {100, 0.2}});
}

TEST(Schedule, FixedWarmsUpAndFollowsItsList) {
  expect_rates({.lr = {1}, .warmup_updates = 4}, {{0, 0.25}, {3, 1}, {50, 1}});
  const Schedule listed = Schedule::of({.lr = {0.3, 0.2}});
  EXPECT_EQ(listed.rate(9, 1), 0.3);
  EXPECT_EQ(listed.rate(9, 7), 0.2);
}

TEST(Schedule, CosineWithRestarts) {
  expect_rates({.lr_scheduler = "cosine", .lr = {1}, .max_update = 12, .warmup_updates = 2, .min_lr = 0.2},
               {{0, 0.2}, {1, 0.6}, {2, 1}, {7, 0.6}, {11, 0.2195773935}, {12, 0.1}});
  expect_rates({.lr_scheduler = "cosine", .lr = {1}, .lr_period_updates = 4, .t_mult = 2, .lr_shrink = 0.5},
               {{2, 0.5}, {4, 0.5}, {8, 0.25}, {12, 0.25}, {20, 0.125}});
}

TEST(Schedule, WarmUpStableDecay) {
  expect_rates(
      {.lr_scheduler = "wsd", .lr = {1}, .max_update = 20, .warmup_updates = 4, .min_lr = 0.2, .decay_updates = 8},
      {{0, 0}, {1, 0.25}, {4, 1}, {12, 1}, {13, 0.9}, {19, 0.3}, {20, 0.2}, {99, 0.2}});
  expect_rates({.lr_scheduler = "wsd", .lr = {1}, .warmup_updates = 2, .warmup_init_lr = 0.5, .decay_updates = 0},
               {{0, 0.5}, {1, 0.75}, {2, 1}, {1 << 30, 1}});
  expect_rates({.lr_scheduler = "wsd", .lr = {1}, .max_update = 4, .decay_updates = 4}, {{0, 1}, {3, 0.25}, {4, 0}});
}

TEST(Schedule, OptionsThatDefineNoRateAreRefused) {
  const auto error_of = [](const ScheduleOptions& options) {
    return test::input_error_of([&] { Schedule::of(options); });
  };
  EXPECT_THAT(error_of({.lr_scheduler = "polynomial_decay"}), HasSubstr("--total-num-update"));
  EXPECT_THAT(error_of({.lr_scheduler = "cosine"}), HasSubstr("--lr-period-updates"));
  EXPECT_THAT(error_of({.lr_scheduler = "wsd", .max_update = 9}), HasSubstr("needs --decay-updates"));
  EXPECT_THAT(error_of({.lr_scheduler = "wsd", .decay_updates = 3}), HasSubstr("needs --max-update"));
  EXPECT_THAT(error_of({.lr_scheduler = "wsd", .max_update = 9, .warmup_updates = 7, .decay_updates = 3}),
              HasSubstr("do not fit"));
  EXPECT_THAT(error_of({.lr_scheduler = "wsd", .min_lr = 1, .decay_updates = 0}), HasSubstr("--min-lr"));
  EXPECT_THAT(error_of({.lr_scheduler = "inverse_sqrt", .lr = {1, 2}}), HasSubstr("--lr"));
}

// In the first step m = (1 - beta1) g and v = (1 - beta2) g^2.
TEST(Adam, TheTwoKindsPlaceEpsilonDifferently) {
  constexpr double g = 1e-7;
  const auto first_move = [&](OptimizerOptions::Kind kind) {
    const AdamStep step = adam_step({.kind = kind}, {1, 1, 1}, {});
    return step.step_size * step.one_minus_beta1 * g / (std::sqrt(step.one_minus_beta2) * g + step.epsilon);
  };
  EXPECT_NEAR(first_move(OptimizerOptions::Kind::cpu_adam), g / (g + 1e-8), 1e-6);
  EXPECT_NEAR(first_move(OptimizerOptions::Kind::adam), g / (g + 1e-8 / std::sqrt(0.001)), 1e-6);
}

TEST(LossScale, HalvesOnOverflowAndDoublesAfterAWindow) {
  const LossScaleOptions options;
  LossScale state{options.initial};
  EXPECT_TRUE(state.after_overflow(options));
  for (int step = 0; step < 3; ++step) state.after_clean_step(options, 4096);
  EXPECT_EQ(state.scale, 64);
  state.after_clean_step(options, 4096);
  EXPECT_EQ(state.scale, 128);
  int overflows = 1;
  while (state.after_overflow(options)) ++overflows;
  EXPECT_EQ(overflows, 21);
  state.after_clean_step(options, 1'000'000);  // the window is never 0
  EXPECT_EQ(state.scale, 0x1p-13);
}

TEST(Trend, TellsASpikeFromScatter) {
  Trend calm;
  Trend noisy;
  for (int step = 0; step < 50; ++step) {
    calm.add(3 + 0.01 * (step % 2));
    noisy.add(2 + 2 * (step % 2));
  }
  EXPECT_TRUE(calm.is_spike(4.5, 1.25));
  EXPECT_FALSE(calm.is_spike(3.3, 1.25));
  EXPECT_FALSE(noisy.is_spike(4.5, 1.25));
}

}  // namespace
}  // namespace weft
