#include "tensor/cuda/cuda_device.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

TEST(WithoutCuda, SaysWhichFlagTheBuildLacked) {
  const CudaSurvey survey = survey_cuda();
  EXPECT_TRUE(survey.cards.empty());
  EXPECT_THAT(survey.why_no_cards, HasSubstr("built without --config=cuda"));
  EXPECT_THAT(input_error_of([] { Runtime runtime(cuda_device({.ordinal = 1})); }),
              AllOf(HasSubstr("GPU 1"), HasSubstr("--config=cuda"), HasSubstr("--devices cpu")));
}

}  // namespace
}  // namespace coppice::test
