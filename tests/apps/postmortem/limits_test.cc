// A `ulimit` that ends a job is named.

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "dist/diagnostics/postmortem.h"
#include "tests/apps/postmortem/faulty_job.h"

namespace coppice::test {
namespace {

using Limits = FaultyJob;

TEST_F(Limits, OnDataIsNamed) {
  SKIP_UNDER_A_SANITIZER("the sanitizer's own memory is over any limit");
  const Outcome outcome =
      shell("ulimit -d 200000; \"$COPPICE\" bench step --model resnet50 --threads 1 --steps 1");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("`ulimit -d` allows only 195.3 MiB"));
}

// Root is exempt from this limit, so the test throws what std::thread would.
TEST(LimitsDeathTest, OnProcessesIsNamed) {
  const auto fail_to_start_thread = [] {
    const rlimit few{5, 5};
    setrlimit(RLIMIT_NPROC, &few);
    std::_Exit(dist::Postmortem("app").report(std::system_error(EAGAIN, std::generic_category())));
  };
  EXPECT_EXIT(fail_to_start_thread(), ::testing::ExitedWithCode(1),
              "cannot start a thread.*`ulimit -u` allows this user only 5 processes");
}

}  // namespace
}  // namespace coppice::test
