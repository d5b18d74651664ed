#include "tests/apps/vit_fsdp.h"

#include "base/text.h"

namespace coppice::test {
namespace {

TEST_F(VitFsdp, MatchesPyTorchOnOneToFourRanks) {
  for (int ranks = 1; ranks <= 4; ++ranks) {
    expect_pytorchs_result(fmt::format("--ranks {}", ranks), 2e-5, 1e-5);
  }
}

TEST_F(VitFsdp, StaysNearThatInBf16) { expect_pytorchs_result("--precision bf16", 0.05, 0.01); }

TEST_F(VitFsdp, RunsItsLoaderAlone) {
  EXPECT_THAT(succeed("--run loader --ranks 1"),
              HasSubstr("read 4096 samples, whose labels add up to 6144"));
}

}  // namespace
}  // namespace coppice::test
