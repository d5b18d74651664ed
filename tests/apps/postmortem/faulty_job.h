#pragma once

#include "base/text.h"
#include "dist/diagnostics/crash_handler.h"
#include "tests/support/program.h"

namespace coppice::test {

using ::testing::ContainsRegex;
using ::testing::Not;
using ::testing::StartsWith;

// Runs faulty_app.cc into the folder "run".
class FaultyJob : public ProgramTest {
 protected:
  FaultyJob() : ProgramTest("tests/apps/postmortem/faulty_app") {}

  // The last of `ranks` has the fault.
  static std::string command(const std::string& fault, int ranks, const std::string& flags = "") {
    return fmt::format(R"(FAULT={} FAULTY_RANK={} "$COPPICE" train --out run --ranks {} {})", fault,
                       ranks - 1, ranks, flags);
  }

  // Checks that the job ends with `status` and one report, which `status` repeats. Returns that.
  std::string report_of(const std::string& script, int status) const {
    const Outcome outcome = shell("ulimit -c 0; " + script);
    EXPECT_EQ(outcome.status, status) << outcome.output;
    EXPECT_EQ(occurrences(outcome.output, "coppice: "), 1) << outcome.output;
    const std::string stored = shell("cat run/logs/failure-*.txt").output;
    EXPECT_THAT(outcome.output, HasSubstr(stored));
    const Outcome later = run("status run");
    EXPECT_EQ(later.status, 1);
    EXPECT_THAT(later.output, StartsWith(stored));
    return stored;
  }
};

#define SKIP_UNDER_A_SANITIZER(reason) \
  if (dist::kSanitizerHandlesCrashes) GTEST_SKIP() << reason

}  // namespace coppice::test
