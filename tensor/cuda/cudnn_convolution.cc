#include "tensor/cuda/cudnn_convolution.h"

#include "base/text.h"
#include "tensor/types/shape.h"

namespace coppice::cuda {
namespace {

// Each algorithm may be listed twice: with tensor cores and without.
constexpr int kMostResults = 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

cudnnDataType_t cudnn_type(DType dtype) {
  return dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// For fp32, cuDNN's default allows TF32, and only FMA math rules it out.
cudnnMathType_t math_for(DType dtype, bool allow_tf32) {
  if (dtype == DType::kBFloat16) return CUDNN_TENSOR_OP_MATH;
  return allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
}

// The deterministic algorithm that takes the widest range of channels-last problems.
int general_algorithm(ConvPass pass) {
  if (pass == ConvPass::kForward) return CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  if (pass == ConvPass::kBackwardInput) return CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  return CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
}

Shape to_shape(const std::array<int, 4>& sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

}  // namespace

void check_cudnn(cudnnStatus_t status, const std::string& what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof detail);
  fail_fmt("{} failed in cuDNN: {}{}{}", what, cudnnGetErrorString(status),
           detail[0] == 0 ? "" : ". ", detail);
}

std::string to_string(const ConvProblem& problem) {
  constexpr const char* kPasses[] = {"forward pass", "input gradient", "weight gradient"};
  return fmt::format("conv2d: the {} of {} {} with weights {}",
                     kPasses[static_cast<int>(problem.pass)], problem.dtype,
                     to_shape(problem.input), to_shape(problem.weight));
}

CudnnConvolution::CudnnConvolution(cudnnHandle_t handle, const ConvProblem& problem,
                                   bool allow_tf32, const Ledger& ledger)
    : handle_(handle),
      problem_(problem),
      math_(math_for(problem.dtype, allow_tf32)),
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

void CudnnConvolution::set_math(cudnnMathType_t math) {
  check(cudnnSetConvolutionMathType(convolution_.get(), math));
}

template <class Result, class Search>
std::vector<ConvAlgorithm> CudnnConvolution::search(const Search& call) {
  set_math(math_);
  std::array<Result, kMostResults> results{};
  int count = 0;
  check(call(&count, results.data()));
  std::vector<ConvAlgorithm> found;
  for (int i = 0; i < count; ++i) {
    const Result& result = results[i];
    if (result.status != CUDNN_STATUS_SUCCESS || result.determinism != CUDNN_DETERMINISTIC) {
      continue;
    }
    // bf16 runs with the math that was ranked. For fp32 that might lower the precision.
    found.push_back({result.algo, problem_.dtype == DType::kBFloat16 ? result.mathType : math_});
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
  return keep_usable(found, workspace_limit);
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
  return keep_usable(found, memory.workspace_bytes);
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
  // The search has accepted the descriptors, so a bad parameter here can only be the algorithm.
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    return std::nullopt;
  }
  check(status);
  return bytes;
}

std::vector<ConvAlgorithm> CudnnConvolution::keep_usable(const std::vector<ConvAlgorithm>& found,
                                                         size_t limit) {
  std::vector<ConvAlgorithm> usable;
  for (const ConvAlgorithm& algorithm : found) {
    const std::optional<size_t> bytes = workspace_for(algorithm);
    if (bytes && *bytes <= limit) usable.push_back({algorithm.number, algorithm.math, *bytes});
  }
  return usable;
}

void CudnnConvolution::run(const ConvAlgorithm& algorithm, const ConvMemory& memory) {
  // result = one * convolution + zero * result, with factors of the accumulator's type.
  const float zero = 0;
  const float one = 1;
  set_math(algorithm.math);
  switch (problem_.pass) {
    case ConvPass::kForward:
      return check(cudnnConvolutionForward(
          handle_, &one, input_.get(), memory.input, weight_.get(), memory.weight,
          convolution_.get(), static_cast<cudnnConvolutionFwdAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, output_.get(), memory.output));
    case ConvPass::kBackwardInput:
      return check(cudnnConvolutionBackwardData(
          handle_, &one, weight_.get(), memory.weight, output_.get(), memory.output,
          convolution_.get(), static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, input_.get(), memory.input));
    case ConvPass::kBackwardWeight:
      return check(cudnnConvolutionBackwardFilter(
          handle_, &one, input_.get(), memory.input, output_.get(), memory.output,
          convolution_.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm.number),
          memory.workspace, memory.workspace_bytes, &zero, weight_.get(), memory.weight));
  }
}

}  // namespace coppice::cuda
