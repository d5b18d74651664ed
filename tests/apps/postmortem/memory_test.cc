// Leaks, --memory-limit, and a real kill for want of memory.

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "dist/system/limits.h"
#include "tests/apps/postmortem/faulty_job.h"

namespace coppice::test {
namespace {

class Memory : public FaultyJob {
 protected:
  void SetUp() override { SKIP_UNDER_A_SANITIZER("the sanitizer's own memory hides the job's"); }
};

// A cgroup of the test's own, within the one that it runs in.
class SmallCgroup {
 public:
  explicit SmallCgroup(int64_t bytes) {
    const std::string parent = dist::find_shared_limit().cgroup;
    const std::string folder = fmt::format("{}/coppice-test-{}", parent, getpid());
    std::error_code error;
    if (parent.empty() || !std::filesystem::create_directory(folder, error)) return;
    folder_ = folder;
    is_usable_ = set("memory.limit_in_bytes", bytes) || set("memory.max", bytes);
    set("memory.swappiness", 0);
    set("memory.swap.max", 0);
  }
  SmallCgroup(const SmallCgroup&) = delete;
  SmallCgroup& operator=(const SmallCgroup&) = delete;
  ~SmallCgroup() { rmdir(folder_.c_str()); }

  bool is_usable() const { return is_usable_; }
  std::string around(const std::string& command) const {
    return fmt::format("(echo 0 > '{}/cgroup.procs' && {})", folder_, command);
  }

 private:
  bool set(const char* name, int64_t value) const {
    return static_cast<bool>(std::ofstream(fmt::format("{}/{}", folder_, name), std::ios::in)
                             << value << std::flush);
  }

  std::string folder_;
  bool is_usable_ = false;
};

TEST_F(Memory, AKillByTheCgroupIsConfirmedAndWasForetold) {
  const SmallCgroup cgroup(200 << 20);
  if (!cgroup.is_usable()) GTEST_SKIP() << "this machine lets the test make no memory cgroup";
  EXPECT_THAT(report_of(cgroup.around(command("host-leak", 2)), 137),
              AllOf(StartsWith("coppice: rank 1 ran out of memory and was killed by SIGKILL"),
                    HasSubstr("against the cgroup's limit of 200.0 MiB"), HasSubstr("(tensors: "),
                    HasSubstr("rank 1's memory has grown by 1.0 MiB a step"),
                    HasSubstr("Tensors are not the cause")));
}

TEST_F(Memory, TheLimitTurnsALeakIntoAnErrorAfterAWarning) {
  EXPECT_THAT(report_of(command("tensor-leak", 2, "--memory-limit 150M"), 1),
              AllOf(StartsWith("coppice: rank 1 failed: it needs "),
                    HasSubstr("over the --memory-limit of 150.0 MiB"),
                    HasSubstr("reach the limit of 150.0 MiB within"),
                    HasSubstr("Does the model keep a tensor from each step?")));
}

TEST_F(Memory, ATensorOverTheLimitIsNeverAllocated) {
  EXPECT_THAT(report_of(command("huge-tensor", 1, "--memory-limit 1GiB"), 1),
              AllOf(HasSubstr("it needs 4.0 GiB"), ContainsRegex("at most [0-9.]+ MiB")));
}

TEST_F(Memory, TheLimitHoldsWithinOneStep) {
  EXPECT_THAT(
      report_of(command("runaway", 1, "--memory-limit 100M"), 1),
      AllOf(HasSubstr("over the --memory-limit"), HasSubstr("step 3, in the forward pass")));
}

TEST_F(Memory, AHealthyRunIsNotWarnedOf) {
  EXPECT_THAT(succeed("prune --levels 2 --memory-limit 1G"), Not(HasSubstr("memory has grown")));
}

TEST_F(Memory, ALimitNeedsAUnit) {
  for (const char* size : {"12", "lots", "0G", "nanG", "1e30G", "4GX"}) {
    const Outcome outcome = run(fmt::format("train --memory-limit {}", size));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr("is not a size"));
  }
}

}  // namespace
}  // namespace coppice::test
