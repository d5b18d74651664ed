#include "apps/monitor/trends.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace coppice::test;
using ::testing::IsEmpty;

constexpr int64_t kMiB = 1 << 20;

std::vector<std::string> slowdowns(int stretches, const std::function<dist::StepTime(int)>& time) {
  SlowdownDetector detector;
  std::vector<std::string> warnings;
  for (int i = 0; i < stretches; ++i) {
    if (auto warning = detector.add(time(i), detector.stretch_seconds()))
      warnings.push_back(*warning);
  }
  return warnings;
}

std::vector<std::string> leaks(int64_t steps, const std::function<int64_t(int64_t)>& resident) {
  GrowthDetector detector;
  std::vector<std::string> warnings;
  for (int64_t step = 0; step < steps; step += GrowthDetector::kStepsPerSample) {
    if (auto warning = detector.add({.resident = resident(step)}, 4096 * kMiB))
      warnings.push_back(*warning);
  }
  return warnings;
}

TEST(Slowdown, ACreepFromTenToSeventeenIsReportedOnceByItsPart) {
  const auto creep = [](int i) { return dist::StepTime{0.001, 0.008, 0.001 + 0.007 * i / 2000}; };
  EXPECT_THAT(slowdowns(2000, creep),
              ElementsAre(AllOf(HasSubstr("to 13.5 ms (data 1.0, compute 8.0"),
                                HasSubstr("Communication has slowed most"))));
}

TEST(Slowdown, PausesAndSpeedingUpAreNoCreep) {
  EXPECT_THAT(
      slowdowns(2000, [](int i) { return dist::StepTime{.compute = i % 50 > 45 ? 1 : 0.01}; }),
      IsEmpty());
  EXPECT_THAT(slowdowns(2000, [](int i) { return dist::StepTime{.compute = 1.0 / (1 + i)}; }),
              IsEmpty());
}

TEST(Growth, ASlowLeakIsFoundAmongNoise) {
  const auto leak = [](int64_t step) { return 500 * kMiB + 4096 * step + step * 7919 % kMiB; };
  const std::vector<std::string> warnings = leaks(50'000, leak);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_THAT(warnings[0],
              AllOf(HasSubstr("by 4.0 KiB a step"), HasSubstr("limit of 4.0 GiB within 9")));
}

TEST(Growth, WarmingUpAndJumpsAreNoLeak) {
  const auto jumps = [](int64_t step) {
    return (std::min<int64_t>(step, 10) * 50 + (step > 9000 ? 300 : 0)) * kMiB;
  };
  EXPECT_THAT(leaks(200'000, jumps), IsEmpty());
}

TEST(Starvation, IsReportedOnceItLastsAndOnlyOnce) {
  StarvationDetector detector;
  std::vector<std::string> warnings;
  const auto run = [&](int steps, double waited) {
    for (int step = 0; step < steps; ++step) {
      if (auto warning = detector.add(0.25, waited, 8)) warnings.push_back(*warning);
    }
  };
  run(4, 0.25);  // A moment's stall, and then a loader that keeps up.
  run(796, 0.01);
  EXPECT_THAT(warnings, IsEmpty());
  run(800, 0.1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("with --workers 8, it sets the pace")));
}

}  // namespace
}  // namespace coppice::app
