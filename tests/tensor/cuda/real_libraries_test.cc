#include "tensor/conformance/conformance.h"
#include "tensor/cuda/cuda_device.h"
#include "tests/support/support.h"

// Linked to NVIDIA's libraries and to nvcc's kernels, under --config=cuda.
namespace coppice::test {
namespace {

using ::testing::MatchesRegex;

TEST(RealCuda, TheLibrariesGiveTheirVersions) {
  const CudaSurvey survey = survey_cuda();
  EXPECT_THAT(survey.runtime_version, MatchesRegex("1[2-9]\\.[0-9]+"));
  EXPECT_THAT(survey.cublas_version, MatchesRegex("1[2-9]\\.[0-9]+\\.[0-9]+"));
  EXPECT_THAT(survey.cudnn_version, MatchesRegex("9\\.[0-9]+\\.[0-9]+"));
}

TEST(RealCuda, AMachineWithoutAGpuIsToldWhy) {
  const CudaSurvey survey = survey_cuda();
  if (!survey.cards.empty()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_THAT(survey.why_no_cards,
              HasSubstr(survey.driver_version.empty() ? "No NVIDIA driver" : "--devices cpu"));
  EXPECT_THAT(input_error_of([] { Runtime runtime(cuda_device()); }),
              HasSubstr(survey.why_no_cards));
}

TEST(RealCuda, AGpuPassesTheConformanceSuite) {
  const CudaSurvey survey = survey_cuda();
  if (survey.cards.empty()) GTEST_SKIP() << survey.why_no_cards;
  ConformanceOptions options{.bf16_weight_gradients = true};
  if (!survey.cards[0].supports_bf16()) std::erase(options.dtypes, DType::kBFloat16);
  Runtime runtime(cuda_device());
  for (const ConformanceResult& result : run_conformance(runtime, options)) {
    EXPECT_TRUE(result.passed) << to_string(result);
  }
  runtime.close();
}

}  // namespace
}  // namespace coppice::test
