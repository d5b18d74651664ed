// What a real cuDNN may do to a convolution, and the variables that steer it.

#include <cstdlib>

#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/conformance/conformance.h"
#include "tensor/cuda/cudnn_convolution.h"
#include "tests/tensor/cuda/on_stand_in.h"

namespace coppice::test {
namespace {

using stand_in::CudnnFault;
using stand_in::ScopedMachine;
using ::testing::IsEmpty;
using ::testing::Not;

class GpuConvolution : public OnStandIn {
 protected:
  void TearDown() override {
    for (const char* name : variables_) unsetenv(name);
    OnStandIn::TearDown();
  }

  void set(const char* name, const char* value) {
    setenv(name, value, 1);
    variables_.push_back(name);
  }

 private:
  std::vector<const char*> variables_;
};

struct Trials {
  int passed = 0;
  int imprecise = 0;
  int wrong = 0;
  int64_t in_cudnn = 0;
  std::string messages;
};

Trials try_convolutions(const CudaOptions& device = {}) {
  Runtime runtime(cuda_device(device));
  Trials trials{.in_cudnn = -stand_in::ReadCounters().convolutions};
  ::testing::internal::CaptureStderr();
  for (const ConformanceResult& result :
       run_conformance(runtime, {.rounds = 2,
                                 .include_large = false,
                                 .dtypes = {DType::kBFloat16, DType::kFloat32},
                                 .filter = "Conv",
                                 .bf16_weight_gradients = true})) {
    ++(result.passed ? trials.passed : result.is_only_imprecise ? trials.imprecise : trials.wrong);
  }
  trials.messages = ::testing::internal::GetCapturedStderr();
  trials.in_cudnn += stand_in::ReadCounters().convolutions;
  return trials;
}

void expect_right(const Trials& trials) {
  EXPECT_GT(trials.passed, 0);
  EXPECT_EQ(trials.imprecise + trials.wrong, 0);
}

// What a forward pass prints.
std::string messages_of(DType dtype) {
  Runtime runtime(cuda_device());
  const Tensor three = Tensor::full(runtime, {1, 1, 1, 1}, 3, {dtype});
  const Tensor result = three.empty_like(dtype);
  ::testing::internal::CaptureStderr();
  for (int call = 0; call < 2; ++call)
    runtime.launch(kernel::ConvForward{{}, three, three, result});
  EXPECT_EQ(result.item(), 9);
  return ::testing::internal::GetCapturedStderr();
}

TEST_F(GpuConvolution, ARefusedAlgorithmGivesWayToTheNext) {
  const ScopedMachine machine({.cudnn_fault = CudnnFault::kRefusesFirst});
  const Trials trials = try_convolutions();
  expect_right(trials);
  EXPECT_THAT(trials.messages,
              AllOf(HasSubstr("cuDNN refused algorithm 7"), Not(HasSubstr("direct"))));
  EXPECT_EQ(std::ranges::count(trials.messages, '\n'), 1);
}

TEST_F(GpuConvolution, FailedHeuristicsLeaveTheGeneralAlgorithmAndSaySoOnce) {
  const ScopedMachine machine({.cudnn_fault = CudnnFault::kNoHeuristics});
  for (const bool is_timed : {false, true}) {
    const Trials trials = try_convolutions({.time_algorithms = is_timed});
    expect_right(trials);
    EXPECT_THAT(trials.messages, AllOf(HasSubstr("could not rank"), Not(HasSubstr("direct"))));
    EXPECT_EQ(std::ranges::count(trials.messages, '\n'), 1);
  }
}

TEST_F(GpuConvolution, OurOwnKernelIsTheLastResortAndSaysSo) {
  const ScopedMachine machine({.cudnn_fault = CudnnFault::kRefusesAll});
  const Trials trials = try_convolutions();
  expect_right(trials);
  EXPECT_EQ(trials.in_cudnn, 0);
  EXPECT_THAT(trials.messages, AllOf(HasSubstr("our direct kernel does it, slowly"),
                                     HasSubstr("no engine can be launched")));
}

TEST_F(GpuConvolution, AnAlgorithmThatHasRunIsNeverReplaced) {
  Runtime runtime(cuda_device());
  const Tensor image = Tensor::zeros(runtime, {1, 1, 1, 1});
  const Tensor result = image.clone();
  const auto convolve = [&] { runtime.launch(kernel::ConvForward{{}, image, image, result}); };
  convolve();
  const ScopedMachine machine({.cudnn_fault = CudnnFault::kRefusesAll});
  EXPECT_THAT(error_of(convolve), HasSubstr("which it ran before"));
}

TEST_F(GpuConvolution, TheWorkspaceLimitAdmitsResNet50sLargestLayer) {
  const cuda::ConvProblem problem{.pass = cuda::ConvPass::kBackwardWeight,
                                  .dtype = DType::kFloat32,
                                  .input = {256, 256, 56, 56},
                                  .weight = {128, 256, 1, 1},
                                  .output = {256, 128, 56, 56},
                                  .stride = {1, 1},
                                  .padding = {0, 0},
                                  .dilation = {1, 1},
                                  .groups = 1};
  cudnnHandle_t handle = nullptr;
  ASSERT_EQ(cudnnCreate(&handle), CUDNN_STATUS_SUCCESS);
  {
    cuda::CudnnConvolution convolution(handle, problem, false, {}, Ledger());
    EXPECT_THAT(convolution.suggest(size_t{1} << 30), IsEmpty());
    const auto algorithms = convolution.suggest(cuda::workspace_limit_for(problem));
    EXPECT_THAT(algorithms, ElementsAre(::testing::Field(&cuda::ConvAlgorithm::number,
                                                         CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1)));
  }
  EXPECT_EQ(cudnnDestroy(handle), CUDNN_STATUS_SUCCESS);
}

TEST_F(GpuConvolution, VariablesChooseThePlanThatTheLogShows) {
  EXPECT_THAT(messages_of(DType::kBFloat16), IsEmpty());
  set("COPPICE_CONV_LOG", "1");
  EXPECT_EQ(messages_of(DType::kBFloat16),
            "coppice: conv2d: the forward pass of bf16 [1, 1, 1, 1] with weights [1, 1, 1, 1], "
            "stride 1x1: algorithm 1, tensor-op math, " +
                readable_bytes(262) + " of workspace\n");
  set("COPPICE_CONV_MATH", "default");
  EXPECT_THAT(messages_of(DType::kBFloat16), HasSubstr("algorithm 1, default math"));
  EXPECT_THAT(messages_of(DType::kFloat32), HasSubstr("algorithm 1, fma math"));
  set("COPPICE_CONV_ALGORITHMS", "0,auto,1");
  EXPECT_THAT(messages_of(DType::kFloat32), HasSubstr("algorithm 0,"));
  set("COPPICE_CONV_ALGORITHMS", "1,auto,auto");
  set("COPPICE_CONV_WORKSPACE_MB", "0");
  EXPECT_THAT(
      messages_of(DType::kFloat32),
      AllOf(HasSubstr("algorithm 0,"), HasSubstr("1 of COPPICE_CONV_ALGORITHMS is not used")));
  set("COPPICE_CONV_ALGORITHMS", "direct");
  const int64_t before = stand_in::ReadCounters().convolutions;
  EXPECT_THAT(messages_of(DType::kFloat32), IsEmpty());
  EXPECT_EQ(stand_in::ReadCounters().convolutions, before);
}

TEST_F(GpuConvolution, ABadVariableIsRefusedWhenTheDeviceOpens) {
  for (const auto& [name, value] :
       {std::pair{"COPPICE_CONV_ALGORITHMS", "1,1"}, std::pair{"COPPICE_CONV_ALGORITHMS", "1,6,1"},
        std::pair{"COPPICE_CONV_MATH", "tf32"}, std::pair{"COPPICE_CONV_WORKSPACE_MB", "4G"},
        std::pair{"COPPICE_CONV_LOG", "yes"}}) {
    set(name, value);
    EXPECT_THAT(input_error_of([] { Runtime runtime(cuda_device()); }),
                HasSubstr(fmt::format("{}={}: give", name, value)));
    unsetenv(name);
  }
}

TEST_F(GpuConvolution, CoarseRoundingIsToldFromAWrongResult) {
  {
    const ScopedMachine machine({.cudnn_fault = CudnnFault::kImprecise});
    const Trials trials = try_convolutions();
    EXPECT_GT(trials.imprecise, 0);
    EXPECT_EQ(trials.wrong, 0);
  }
  const ScopedMachine machine({.cudnn_fault = CudnnFault::kWrong});
  const Trials trials = try_convolutions();
  EXPECT_GT(trials.wrong, 0);
  EXPECT_EQ(trials.imprecise, 0);
}

}  // namespace
}  // namespace coppice::test
