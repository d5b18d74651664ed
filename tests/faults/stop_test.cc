#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/strings.h"
#include "base/text.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using Stop = FaultTest;

TEST_F(Stop, ASignalToARankTheLauncherOrAllStopsEveryRankAtOneStep) {
  succeed("prune --ranks 2 --out whole");
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) {
    for (const std::string target : {"rank", "launcher", "all"}) {
      SCOPED_TRACE(fmt::format("signal {} to {}", signal, target));
      remove("run");
      // Rank 1 reads 12 images an epoch: four, four, two and two.
      Job job = start("prune --ranks 2 --workers 0 --out run", "HOLD_TRAIN=13");
      const pid_t held = held_rank();
      if (target == "all") {
        for (const pid_t rank : job.ranks()) kill(rank, signal);
      }
      kill(target == "rank" ? held : job.pid(), signal);
      EXPECT_EQ(job.wait(), 128 + signal);
      EXPECT_FALSE(has_children());
      EXPECT_THAT(content("output"), AllOf(HasSubstr("level 0 epoch 2/2 at step 5, with a check"),
                                           ::testing::Not(HasSubstr("fail"))));
      // The first is from before the first evaluation.
      EXPECT_THAT(files("run/checkpoint"), ElementsAre("000001.safetensors", "000002.safetensors"));
      succeed("prune --resume run");
      EXPECT_EQ(results("run"), results("whole"));
    }
  }
}

TEST_F(Stop, AnEvaluationOrACapturedStepIsNoObstacle) {
  succeed("prune --ranks 2 --out whole");
  for (const char* hold : {"HOLD_TEST=1", "HOLD_TEST=14", "HOLD_TEST=50", "HOLD_TRAIN=34"}) {
    remove("run");
    Job job = start("prune --ranks 2 --workers 0 --capture --out run", hold);
    kill(held_rank(), SIGUSR1);
    EXPECT_EQ(job.wait(), 128 + SIGUSR1) << content("output");
    succeed("prune --resume run");
    EXPECT_EQ(results("run"), results("whole")) << hold;
  }
}

TEST_F(Stop, ThePrintedCommandResumesFromAnyFolder) {
  succeed("prune --ranks 2 --seed 3 --out whole");
  stop_at(5, R"sh(prune --ranks 2 --seed 3 --out "it's a \$(touch x); \"run\" *")sh");
  const std::vector<std::string> lines = split(content("output"), '\n');
  const auto heading = std::ranges::find(lines, "To go on, run:");
  ASSERT_NE(heading, lines.end()) << content("output");
  EXPECT_EQ(shell("cd tmp && " + heading[1]).status, 0);
  EXPECT_EQ(results("it's a $(touch x); \"run\" *"), results("whole"));
  EXPECT_THAT(files("tmp"), ::testing::IsEmpty());
}

TEST_F(Stop, ASecondInterruptDoesNotWaitForTheStep) {
  for (const std::string target : {"rank", "launcher"}) {
    remove("run");
    Job job = start("prune --ranks 2 --workers 0 --out run", "HOLD_TRAIN=5 HOLD_FOREVER=1");
    const pid_t held = held_rank();
    const auto interrupt = [&] {
      kill(target == "rank" ? held : job.pid(), SIGINT);
      usleep(300'000);
    };
    interrupt();
    EXPECT_FALSE(job.has_ended());
    interrupt();
    EXPECT_EQ(job.wait(), 128 + SIGINT);
    EXPECT_FALSE(std::filesystem::exists(path("run/checkpoint")));
    reap_orphans();
  }
}

TEST_F(Stop, ATensorThatIsNotFiniteReachesNoCheckpointAndNoLevel) {
  succeed("prune --ranks 2 --out whole");
  for (const char* every : {"0", "1000"}) {
    remove("run");
    Job job =
        start(fmt::format("prune --ranks 2 --out run --checkpoint-every {}", every), "SPOIL=10");
    EXPECT_EQ(job.wait(), 1);
    EXPECT_THAT(content("output"), HasSubstr("gauge is not finite"));
    EXPECT_FALSE(std::filesystem::exists(path("run/levels/01")));
    succeed("prune --resume run");
    EXPECT_EQ(results("run"), results("whole"));
  }
}

TEST_F(Stop, ALossThatIsNotFiniteIsCaughtBetweenLoggedSteps) {
  const Outcome outcome =
      run("train --ranks 1 --optimizer sgd --lr 1e9 --epochs 9 --log-every 99 --checkpoint-every 0 "
          "--out run");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("not finite by step 3"));
  EXPECT_THAT(files("run/checkpoint"), ElementsAre("000001.safetensors", "000002.safetensors"));
}

}  // namespace
}  // namespace coppice::test
