#include "tests/apps/regression.h"

#include "base/text.h"

namespace coppice::test {
namespace {

TEST_F(Regression, MatchesPyTorchOnOneToFourRanks) {
  for (int ranks = 1; ranks <= 4; ++ranks) expect_pytorchs_result(fmt::format("--ranks {}", ranks));
}

TEST_F(Regression, LearnsItsOwnDataAndNamesABadFlag) {
  const std::string output = succeed("--devices cpu");
  EXPECT_LT(number_after(output, "epoch 5 loss "), number_after(output, "epoch 1 loss "));
  for (const std::string flag : {"--devices", "--ranks", "--epochs", "--rank"}) {
    const Outcome outcome = run(flag + " some");
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, HasSubstr(flag + ": "));
  }
}

class OwnHook : public ProgramTest {
 protected:
  OwnHook() : ProgramTest("apps/examples/own_hook") {}
};

TEST_F(OwnHook, EveryHookFitsTheLine) {
  const std::string output = succeed("");
  for (const std::string hook : {"all-reduce", "bf16", "quarters"}) {
    EXPECT_LT(number_after(output, hook + ": loss "), 1e-3) << output;  // It starts above 1.
  }
  EXPECT_NE(number_after(output, "quarters: loss "), number_after(output, "all-reduce: loss "));
}

}  // namespace
}  // namespace coppice::test
