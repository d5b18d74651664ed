// Ranks that hang, are stopped, or are only slow.

#include "tests/apps/postmortem/faulty_job.h"

namespace coppice::test {
namespace {

class Stall : public FaultyJob {
 protected:
  // A sanitizer takes over the signals through which stacks are taken.
  static void expect_in_stack(const std::string& report, const std::string& pattern) {
    if (!dist::kSanitizerHandlesCrashes) {
      EXPECT_THAT(report, ContainsRegex(pattern));
    }
  }
};

TEST_F(Stall, AHangNamesWhoWaitsForWhomAndShowsTheStack) {
  const std::string report = report_of(command("hang", 3, "--timeout 4"), 1);
  EXPECT_THAT(report, StartsWith("coppice: rank 2 is stuck"));
  EXPECT_THAT(report, ContainsRegex("waited 4 s for rank 2 in collective [0-9]+ .all_reduce"));
  expect_in_stack(report, "the main thread:.*wait_for_ever at .*FaultyModel::forward");
}

TEST_F(Stall, ARankThatNobodyWaitsForIsEndedByItsWatchdog) {
  const std::string report = report_of(command("loader-hang", 1, "--timeout 2"), 1);
  EXPECT_THAT(report, AllOf(StartsWith("coppice: rank 0 is stuck: it made no progress for"),
                            HasSubstr("waiting for a batch"),
                            HasSubstr("warnings:\n    rank 0 has made no progress for")));
  expect_in_stack(report, "thread \"loader[^\n]*\n.*wait_for_ever at .*FaultyImages::read");
}

TEST_F(Stall, AStoppedRankIsNamedWithItsStack) {
  const std::string report = report_of(command("stop", 2, "--timeout 4"), 1);
  EXPECT_THAT(report, AllOf(StartsWith("coppice: rank 1 was stopped, by SIGSTOP"),
                            HasSubstr("step 3"), HasSubstr("rank 0 waited 4 s for rank 1")));
  expect_in_stack(report, "go_wrong at .*FaultyModel::forward at ");
}

TEST_F(Stall, ARankThatBlocksBehindAStoppedOneEndsAndBlamesIt) {
  EXPECT_THAT(report_of(command("blocked-behind-stop", 2, "--timeout 2"), 1),
              AllOf(StartsWith("coppice: rank 1 was stopped"),
                    ContainsRegex("rank 0: [^\n]*it made no progress for")));
}

TEST_F(Stall, ASlowRankIsWaitedForBeyondTheTimeoutWithAWarning) {
  const Outcome outcome = shell(command("slow", 2, "--timeout 4 --train-limit 64"));
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output,
              ContainsRegex("warning: rank 0 has waited .* for rank 1 in collective "
                            "[^\n]*slow, but getting on"));
}

TEST_F(Stall, AJobThatIsSuspendedAsAWholeGoesOn) {
  // Rank 0 is in the middle of a wait when it is stopped.
  const Outcome outcome = shell(command("stop", 2, "--timeout 4 --train-limit 64") + R"sh( & job=$!
      until "$COPPICE" status run 2>&1 | tee seen | grep -q 'stopped by a signal' || ! kill -0 $job; do sleep 0.1; done
      sleep 0.3
      ranks=$(sed -n 's/.*, pid \([0-9]*\) on .*/\1/p' seen)
      kill -STOP $ranks; sleep 5; kill -CONT $ranks; wait $job)sh");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(Stall, ACreepingStepTimeIsSplitIntoItsParts) {
  const Outcome outcome =
      shell(command("slowing-data", 1, "--epochs 1000") + R"sh( > out 2>&1 & job=$!
      for i in $(seq 600); do grep -q 'Data has slowed' out && break; sleep 0.1; done
      kill $job; wait $job; cat out)sh");
  EXPECT_THAT(outcome.output,
              ContainsRegex("warning: rank 0's steps have slowed from [0-9.]+ ms .data [0-9.]+, "
                            "compute [0-9.]+, communication 0.0. to [^\n]*Data has slowed most"));
}

}  // namespace
}  // namespace coppice::test
