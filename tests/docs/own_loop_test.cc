#include "tests/docs/library_1.inc"
#include "tests/support/support.h"

TEST(Docs, TheLoopOfYourOwnFitsItsLine) {
  Runtime runtime(cpu_device());
  EXPECT_LT(fit_line(runtime), 1e-6);  // It starts above 1.
}
