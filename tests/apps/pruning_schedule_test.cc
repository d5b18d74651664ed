#include "apps/cli/options.h"
#include "apps/pruning/schedule.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

// Zhu and Gupta (2017), equation 1: s(t) = s_f (1 - (1 - t / n)^3).
TEST(PruningSchedule, GradualCutsFollowTheCubicCurve) {
  Options options;
  options.sparsity = 0.8;
  options.when = When::kGradual;
  options.gradual_from = 0.2;
  options.gradual_until = 0.6;
  options.gradual_prunings = 4;
  const PruningSchedule schedule(options, 100);
  std::map<int64_t, double> cuts;
  for (int64_t step = 0; step < 100; ++step) {
    if (const auto cut = schedule.cut_before({.step = step})) {
      cuts[step] = cut->sparsity;
      EXPECT_EQ(cut->is_last, step == 60);
    }
  }
  const auto cut = [](int64_t step, double sparsity) {
    return testing::Pair(step, testing::DoubleNear(sparsity, 1e-12));
  };
  EXPECT_THAT(cuts,
              testing::ElementsAre(cut(30, 0.4625), cut(40, 0.7), cut(50, 0.7875), cut(60, 0.8)));
}

// Renda, Frankle and Carbin (2020) tell the three apart by the weights and the rate.
TEST(PruningSchedule, TellsRewindingFromFineTuning) {
  using enum PruningSchedule::Restart;
  Options options;
  options.rewind_step = 7;
  const PruningSchedule schedule(options, 100);
  const auto start = [&] {
    return std::tuple(schedule.restart(), schedule.first_step(), schedule.constant_rate(1, 2));
  };
  EXPECT_EQ(start(), std::tuple(kRewind, 7, std::nullopt));
  options.between = Between::kLrRewind;
  EXPECT_EQ(start(), std::tuple(kKeep, 7, std::nullopt));
  options.between = Between::kFinetune;
  EXPECT_EQ(start(), std::tuple(kKeep, 0, 0.02));
}

}  // namespace
}  // namespace coppice::app
