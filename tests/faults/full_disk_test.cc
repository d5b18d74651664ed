// A disk that really fills: a small tmpfs, in a mount namespace that only the test's shell is in.

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "dist/diagnostics/crash_handler.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using ::testing::Not;

// Runs the job $2 on a disk of $1 KiB, again with no byte to spare, and then with room.
constexpr const char* kScript = R"sh(
    mount -t tmpfs -o size=$1k none disk || exit 99
    "$COPPICE" $2 --out disk/run > failed 2>&1 && exit 98
    echo $? > failed-with
    if [ -e disk/run/logs/rank-0.state ]; then "$COPPICE" status disk/run; fi > status 2>&1
    cat /dev/zero > disk/ballast 2> /dev/null
    "$COPPICE" $2 --out disk/run --resume > refused 2>&1
    mount -o remount,size=16m disk
    "$COPPICE" $2 --out disk/run --resume && "$COPPICE" status disk/run && cp -r disk/run run
)sh";

using FullDisk = FaultTest;

TEST_F(FullDisk, OfAnySizeIsNamedAndTheRunGoesOnOnceThereIsRoom) {
  const Outcome probe = shell("mkdir disk && unshare -rm mount -t tmpfs none disk");
  if (probe.status != 0) GTEST_SKIP() << "no tmpfs can be mounted here: " << probe.output;
  const std::string job = "prune --ranks 2 --levels 1 --epochs 1";
  succeed(job + " --out whole");
  replace_file(path("script"), kScript);
  int failures = 0;
  int diagnoses = 0;
  for (int kibibytes = 4;; kibibytes += count_of(28, 4), ++failures) {
    SCOPED_TRACE(fmt::format("{} KiB", kibibytes));
    remove("run");
    const Outcome outcome =
        shell(fmt::format("export COPPICE; unshare -rm sh script {} '{}'", kibibytes, job));
    if (outcome.status == 98) break;  // The whole run fits.
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_EQ(content("failed-with"), "1\n");
    for (const char* file : {"failed", "refused"}) {
      EXPECT_THAT(content(file), AllOf(HasSubstr("No space left on device. Free some space"),
                                       Not(HasSubstr("SIGBUS")), Not(HasSubstr("exit()"))));
    }
    if (const std::string status = content("status"); !status.empty()) {
      EXPECT_THAT(status.substr(0, status.find('\n')),
                  AllOf(HasSubstr("rank 0 failed: "), HasSubstr("No space left on device")));
      ++diagnoses;
    }
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("Finished"), Not(HasSubstr("damaged"))));
    ASSERT_EQ(results("run"), results("whole"));
  }
  EXPECT_GE(failures, 5);
  EXPECT_GE(diagnoses, 2);
}

// The ranks' states are mapped files, so this makes their next note a SIGBUS.
TEST_F(FullDisk, EmptyingTheLogsToMakeRoomCostsNoRun) {
  if (dist::kSanitizerHandlesCrashes) GTEST_SKIP() << "the sanitizer takes SIGBUS for itself";
  succeed("prune --ranks 2 --out whole");
  Job job = start("prune --ranks 2 --workers 0 --out run", "HOLD_TRAIN=30");
  const pid_t held = held_rank();
  for (const std::string& file : files("run/logs")) {
    std::filesystem::resize_file(path("run/logs/" + file), 0);
  }
  kill(held, SIGTERM);
  EXPECT_EQ(job.wait(), 128 + SIGTERM) << content("output");
  EXPECT_THAT(content("output"), HasSubstr("with a checkpoint"));
  succeed("prune --resume run");
  EXPECT_EQ(results("run"), results("whole"));
}

}  // namespace
}  // namespace coppice::test
