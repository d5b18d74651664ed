#include "tensor/cuda/cudnn_convolution.h"

#include <algorithm>

#include "base/text.h"
#include "tensor/cuda/status.h"
#include "tensor/types/shape.h"

namespace coppice::cuda {
namespace {

// Each algorithm may be listed twice: with tensor cores and without.
constexpr int kMostResults = 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

cudnnDataType_t cudnn_type(DType dtype) {
  return dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// For fp32, cuDNN's default allows TF32, and only FMA math rules it out.
cudnnMathType_t math_for(DType dtype, bool allow_tf32, std::optional<ConvMath> asked) {
  const bool is_bf16 = dtype == DType::kBFloat16;
  if (!is_bf16 && !allow_tf32) return CUDNN_FMA_MATH;
  const ConvMath math = asked.value_or(is_bf16 ? ConvMath::kTensorOp : ConvMath::kDefault);
  if (math == ConvMath::kFma) return CUDNN_FMA_MATH;
  return math == ConvMath::kTensorOp ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
}

// The deterministic algorithm that takes the widest range of channels-last problems.
int general_algorithm(ConvPass pass) {
  if (pass == ConvPass::kForward) return CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  if (pass == ConvPass::kBackwardInput) return CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  return CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
}

Shape to_shape(const std::array<int, 4>& sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

std::string explain(cudnnStatus_t status) {
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof detail);
  return fmt::format("{}{}{}", cudnnGetErrorString(status), detail[0] == 0 ? "" : ". ", detail);
}

}  // namespace

void check_cudnn(cudnnStatus_t status, const std::string& what) {
  if (status != CUDNN_STATUS_SUCCESS) fail_fmt("{} failed in cuDNN: {}", what, explain(status));
}

std::string to_string(const ConvProblem& problem) {
  constexpr const char* kPasses[] = {"forward pass", "input gradient", "weight gradient"};
  return fmt::format("conv2d: the {} of {} {} with weights {}",
                     kPasses[static_cast<int>(problem.pass)], problem.dtype,
                     to_shape(problem.input), to_shape(problem.weight));
}

std::string to_string(const ConvAlgorithm& algorithm) {
  const char* math = algorithm.math == CUDNN_DEFAULT_MATH ? "default"
                     : algorithm.math == CUDNN_FMA_MATH   ? "fma"
                                                          : "tensor-op";
  return fmt::format("algorithm {}, {} math, {} of workspace", algorithm.number, math,
                     readable_bytes(static_cast<int64_t>(algorithm.workspace_bytes)));
}

// An algorithm may copy each operand into another layout, and pad its channels.
size_t workspace_limit_for(const ConvProblem& problem) {
  const int64_t elements = to_shape(problem.input).count() + to_shape(problem.weight).count() +
                           to_shape(problem.output).count();
  return std::max(int64_t{1} << 30, 2 * elements * size_of(problem.dtype));
}

CudnnConvolution::CudnnConvolution(cudnnHandle_t handle, const ConvProblem& problem,
                                   bool allow_tf32, const ConvSettings& settings,
                                   const Ledger& ledger)
    : handle_(handle),
      problem_(problem),
      math_(math_for(problem.dtype, allow_tf32, settings.math)),
      // For fp32, the math that cuDNN ranks might lower the precision.
      takes_ranked_math_(problem.dtype == DType::kBFloat16 && !settings.math),
      named_algorithm_(settings.algorithms[static_cast<int>(problem.pass)]),
      input_(describe_images(problem.input, ledger)),
      output_(describe_images(problem.output, ledger)) {
  cudnnFilterDescriptor_t weight = nullptr;
  check(cudnnCreateFilterDescriptor(&weight));
  weight_ = {weight, ledger.enter(Resource::kPlans)};
  const auto [out, in, height, width] = problem.weight;
  check(cudnnSetFilter4dDescriptor(weight, cudnn_type(problem.dtype), CUDNN_TENSOR_NHWC, out, in,
                                   height, width));

  cudnnConvolutionDescriptor_t convolution = nullptr;
  check(cudnnCreateConvolutionDescriptor(&convolution));
  convolution_ = {convolution, ledger.enter(Resource::kPlans)};
  check(cudnnSetConvolution2dDescriptor(
      convolution, problem.padding[0], problem.padding[1], problem.stride[0], problem.stride[1],
      problem.dilation[0], problem.dilation[1], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionGroupCount(convolution, problem.groups));
}

CudnnConvolution::TensorDescriptor CudnnConvolution::describe_images(
    const std::array<int, 4>& shape, const Ledger& ledger) const {
  cudnnTensorDescriptor_t native = nullptr;
  check(cudnnCreateTensorDescriptor(&native));
  TensorDescriptor descriptor(native, ledger.enter(Resource::kPlans));
  // The sizes keep the order N, C, H, W whatever the format.
  check(cudnnSetTensor4dDescriptor(native, CUDNN_TENSOR_NHWC, cudnn_type(problem_.dtype), shape[0],
                                   shape[1], shape[2], shape[3]));
  return descriptor;
}

void CudnnConvolution::check(cudnnStatus_t status) const {
  if (status != CUDNN_STATUS_SUCCESS) check_cudnn(status, to_string(problem_));
}

// Only a verdict on the problem is a refusal. Any other failure may come from a lack of memory,
// which must not choose the algorithm, and is an Error.
bool CudnnConvolution::accepts(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return true;
  if (status < CUDNN_STATUS_BAD_PARAM || status >= CUDNN_STATUS_INTERNAL_ERROR) check(status);
  refusal_ = explain(status);
  forget_last_error();  // If the device itself has failed, the next launch says so again.
  return false;
}

void CudnnConvolution::set_math(cudnnMathType_t math) {
  check(cudnnSetConvolutionMathType(convolution_.get(), math));
}

template <class Result, class Search>
std::vector<ConvAlgorithm> CudnnConvolution::search(const Search& call) {
  set_math(math_);
  std::array<Result, kMostResults> results{};
  int count = 0;
  if (!accepts(call(&count, results.data()))) {
    search_failure_ = refusal_;
    return {};
  }
  std::vector<ConvAlgorithm> found;
  for (int i = 0; i < count; ++i) {
    const Result& result = results[i];
    if (result.status != CUDNN_STATUS_SUCCESS || result.determinism != CUDNN_DETERMINISTIC) {
      continue;
    }
    found.push_back({result.algo, takes_ranked_math_ ? result.mathType : math_});
  }
  return found;
}

std::vector<ConvAlgorithm> CudnnConvolution::suggest(size_t workspace_limit) {
  std::vector<ConvAlgorithm> found;
  switch (problem_.pass) {
    case ConvPass::kForward:
      found = search<cudnnConvolutionFwdAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnGetConvolutionForwardAlgorithm_v7(handle_, input_.get(), weight_.get(),
                                                      convolution_.get(), output_.get(),
                                                      kMostResults, count, results);
      });
      break;
    case ConvPass::kBackwardInput:
      found = search<cudnnConvolutionBwdDataAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnGetConvolutionBackwardDataAlgorithm_v7(handle_, weight_.get(), output_.get(),
                                                           convolution_.get(), input_.get(),
                                                           kMostResults, count, results);
      });
      break;
    case ConvPass::kBackwardWeight:
      found = search<cudnnConvolutionBwdFilterAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle_, input_.get(), output_.get(),
                                                             convolution_.get(), weight_.get(),
                                                             kMostResults, count, results);
      });
      break;
  }
  found.push_back({general_algorithm(problem_.pass), math_});
  return keep_usable(std::move(found), workspace_limit);
}

std::vector<ConvAlgorithm> CudnnConvolution::time(const ConvMemory& memory) {
  std::vector<ConvAlgorithm> found;
  switch (problem_.pass) {
    case ConvPass::kForward:
      found = search<cudnnConvolutionFwdAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnFindConvolutionForwardAlgorithmEx(
            handle_, input_.get(), memory.input, weight_.get(), memory.weight, convolution_.get(),
            output_.get(), memory.output, kMostResults, count, results, memory.workspace,
            memory.workspace_bytes);
      });
      break;
    case ConvPass::kBackwardInput:
      found = search<cudnnConvolutionBwdDataAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnFindConvolutionBackwardDataAlgorithmEx(
            handle_, weight_.get(), memory.weight, output_.get(), memory.output, convolution_.get(),
            input_.get(), memory.input, kMostResults, count, results, memory.workspace,
            memory.workspace_bytes);
      });
      break;
    case ConvPass::kBackwardWeight:
      found = search<cudnnConvolutionBwdFilterAlgoPerf_t>([&](int* count, auto* results) {
        return cudnnFindConvolutionBackwardFilterAlgorithmEx(
            handle_, input_.get(), memory.input, output_.get(), memory.output, convolution_.get(),
            weight_.get(), memory.weight, kMostResults, count, results, memory.workspace,
            memory.workspace_bytes);
      });
      break;
  }
  return keep_usable(std::move(found), memory.workspace_bytes);
}

// Also cuDNN's word on whether the algorithm takes the problem at all.
std::optional<size_t> CudnnConvolution::workspace_for(const ConvAlgorithm& algorithm) {
  set_math(algorithm.math);
  size_t bytes = 0;
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  switch (problem_.pass) {
    case ConvPass::kForward:
      status = cudnnGetConvolutionForwardWorkspaceSize(
          handle_, input_.get(), weight_.get(), convolution_.get(), output_.get(),
          static_cast<cudnnConvolutionFwdAlgo_t>(algorithm.number), &bytes);
      break;
    case ConvPass::kBackwardInput:
      status = cudnnGetConvolutionBackwardDataWorkspaceSize(
          handle_, weight_.get(), output_.get(), convolution_.get(), input_.get(),
          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm.number), &bytes);
      break;
    case ConvPass::kBackwardWeight:
      status = cudnnGetConvolutionBackwardFilterWorkspaceSize(
          handle_, input_.get(), output_.get(), convolution_.get(), weight_.get(),
          static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm.number), &bytes);
      break;
  }
  if (!accepts(status)) return std::nullopt;
  return bytes;
}

std::vector<ConvAlgorithm> CudnnConvolution::keep_usable(std::vector<ConvAlgorithm> found,
                                                         size_t limit) {
  if (named_algorithm_) found.insert(found.begin(), {*named_algorithm_, math_});
  std::vector<ConvAlgorithm> usable;
  for (ConvAlgorithm& algorithm : found) {
    const std::optional<size_t> bytes = workspace_for(algorithm);
    if (!bytes || *bytes > limit) continue;
    algorithm.workspace_bytes = *bytes;
    if (std::ranges::count(usable, algorithm) == 0) usable.push_back(algorithm);
  }
  return usable;
}

bool CudnnConvolution::run(const ConvAlgorithm& algorithm, const ConvMemory& memory) {
  // result = one * convolution + zero * result, with factors of the accumulator's type.
  const float zero = 0;
  const float one = 1;
  set_math(algorithm.math);
  switch (problem_.pass) {
    case ConvPass::kForward:
      return accepts(cudnnConvolutionForward(
          handle_, &one, input_.get(), memory.input, weight_.get(), memory.weight,
          convolution_.get(), static_cast<cudnnConvolutionFwdAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, output_.get(), memory.output));
    case ConvPass::kBackwardInput:
      return accepts(cudnnConvolutionBackwardData(
          handle_, &one, weight_.get(), memory.weight, output_.get(), memory.output,
          convolution_.get(), static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, input_.get(), memory.input));
    case ConvPass::kBackwardWeight:
      return accepts(cudnnConvolutionBackwardFilter(
          handle_, &one, input_.get(), memory.input, output_.get(), memory.output,
          convolution_.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, weight_.get(), memory.weight));
  }
  return false;
}

}  // namespace coppice::cuda
