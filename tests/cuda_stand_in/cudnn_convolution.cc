// Choosing and running convolution algorithms.

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/cuda_stand_in/cudnn_descriptors.h"
#include "tests/cuda_stand_in/stream.h"

namespace coppice::stand_in {
namespace {

constexpr size_t kHugeWorkspace = size_t{16} << 30;

struct Algorithm {
  int number;
  bool supported = false;
  bool deterministic = true;
  size_t workspace = 0;
  bool runs = true;
};

bool Has(CudnnFault fault) { return TheProcess().machine.cudnn_fault == fault; }

// "Fastest" first, in an order that punishes a careless choice: the non-deterministic ones, then
// one with a huge workspace, then the usable ones, then those that are not supported.
std::vector<Algorithm> AlgorithmsFor(const Convolution& convolution) {
  // Room to copy each operand into another layout.
  const size_t modest =
      256 + (convolution.x.count() + convolution.w.count() + convolution.y.count()) *
                SizeOf(convolution.type);
  std::vector<Algorithm> list;
  int count = 0;
  switch (convolution.pass) {
    case Pass::kForward:
      count = CUDNN_CONVOLUTION_FWD_ALGO_COUNT;
      list = {{CUDNN_CONVOLUTION_FWD_ALGO_FFT, true, true, kHugeWorkspace},
              {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, true, true, modest},
              {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, true, true, 0}};
      break;
    case Pass::kBackwardData:
      count = CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT;
      list = {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, true, false, 0},
              {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, true, true, kHugeWorkspace},
              {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, true, true, modest}};
      break;
    case Pass::kBackwardFilter:
      count = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT;
      list = {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, true, false, 0},
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, true, false, modest},
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, true, true, kHugeWorkspace},
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, true, true, modest}};
      break;
  }
  if (Has(CudnnFault::kRefusesFirst)) {
    const int winograd = convolution.pass == Pass::kForward
                             ? int{CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED}
                         : convolution.pass == Pass::kBackwardData
                             ? int{CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED}
                             : int{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED};
    list.insert(list.begin(), {.number = winograd, .supported = true, .runs = false});
  }
  for (int number = 0; number < count; ++number) {
    if (std::ranges::count(list, number, &Algorithm::number) == 0) list.push_back({number});
  }
  return list;
}

Algorithm FindAlgorithm(const Convolution& convolution, int number) {
  for (const Algorithm& algorithm : AlgorithmsFor(convolution)) {
    if (algorithm.number == number) return algorithm;
  }
  Refuse(CUDNN_STATUS_BAD_PARAM, "there is no algorithm ", number);
}

// The pointers of a call. Only the pass's result and the workspace are written.
struct Buffers {
  Buffers(const void* x_data, const void* w_data, const void* y_data, void* scratch, size_t bytes)
      : x(const_cast<void*>(x_data)),
        w(const_cast<void*>(w_data)),
        y(const_cast<void*>(y_data)),
        workspace(scratch),
        workspace_bytes(bytes) {}

  void *x, *w, *y, *workspace;
  size_t workspace_bytes;
};

std::vector<const void*> CheckBuffers(const Convolution& c, const Buffers& buffers) {
  const int device = ThisThread().device;
  const size_t size = SizeOf(c.type);
  std::vector<const void*> blocks = {
      RequireReachable("x or dx", buffers.x, c.x.count() * size, device, size),
      RequireReachable("w or dw", buffers.w, c.w.count() * size, device, size),
      RequireReachable("y or dy", buffers.y, c.y.count() * size, device, size)};
  if (buffers.workspace_bytes > 0) {
    blocks.push_back(
        RequireReachable("the workspace", buffers.workspace, buffers.workspace_bytes, device, 16));
  }
  return blocks;
}

Stream& StreamOf(const Descriptors& descriptors) {
  return FindStream(Find<DnnHandle>(descriptors.handle).stream);
}

template <typename Performance>
void Report(const Descriptors& descriptors, size_t workspace_limit, int requested, int* returned,
            Performance* results) {
  if (requested < 1) Refuse(CUDNN_STATUS_BAD_PARAM, "no algorithm was requested");
  std::vector<Algorithm> list = AlgorithmsFor(Resolve(descriptors));
  if (Has(CudnnFault::kNoHeuristics)) Fail(CUDNN_STATUS_NOT_SUPPORTED, "no heuristic applies");
  const auto usable = [&](const Algorithm& algorithm) {
    return algorithm.supported && algorithm.workspace <= workspace_limit;
  };
  std::ranges::stable_partition(list, usable);
  Required(returned) = std::min<int>(requested, list.size());
  for (int i = 0; i < *returned; ++i) {
    (&Required(results))[i] = {
        .algo = static_cast<decltype(results->algo)>(list[i].number),
        .status = usable(list[i]) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED_SHAPE,
        .time = usable(list[i]) ? 1.0F + i : -1.0F,
        .memory = list[i].workspace,
        .determinism = list[i].deterministic ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
        .mathType = MathTypeOf(descriptors.convolution)};
  }
}

// A timed search runs on the caller's buffers, and waits for the stream.
template <typename Performance>
void Search(const Descriptors& descriptors, const Buffers& buffers, int requested, int* returned,
            Performance* results) {
  const Convolution c = Resolve(descriptors);
  Stream& stream = StreamOf(descriptors);
  if (stream.end.capture) {
    Invalidate(*stream.end.capture, cudaErrorStreamCaptureUnsupported,
               "a timed search is not permitted during capture");
  }
  RequireNoCapture();
  const auto clobber = [c, buffers] {
    void* result = c.pass == Pass::kForward        ? buffers.y
                   : c.pass == Pass::kBackwardData ? buffers.x
                                                   : buffers.w;
    std::memset(result, kPoison, c.result().count() * SizeOf(c.type));
    Scribble(buffers.workspace, buffers.workspace_bytes);
    return true;
  };
  Submit(stream, {clobber, CheckBuffers(c, buffers)});
  Synchronize(stream.end.task);
  Report(descriptors, buffers.workspace_bytes, requested, returned, results);
}

size_t WorkspaceSize(const Descriptors& descriptors, int number) {
  const Algorithm algorithm = FindAlgorithm(Resolve(descriptors), number);
  if (!algorithm.supported) Fail(CUDNN_STATUS_NOT_SUPPORTED_SHAPE, "unsupported algorithm");
  return algorithm.workspace;
}

void Queue(const Descriptors& descriptors, const Buffers& buffers, int number, const void* alpha,
           const void* beta) {
  Convolution convolution = Resolve(descriptors);
  convolution.rounds_to_tf32 |= Has(CudnnFault::kImprecise) && convolution.type == Real::kFloat;
  convolution.flips_filter ^= Has(CudnnFault::kWrong);
  const Algorithm algorithm = FindAlgorithm(convolution, number);
  if (!algorithm.supported) {
    Refuse(CUDNN_STATUS_NOT_SUPPORTED_SHAPE, "algorithm ", number, " is not supported");
  }
  if (buffers.workspace_bytes < algorithm.workspace) {
    Refuse(CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT, "the workspace has ", buffers.workspace_bytes,
           " bytes, and algorithm ", number, " needs ", algorithm.workspace);
  }
  if (!algorithm.runs || Has(CudnnFault::kRefusesAll)) {
    Fail(CUDNN_STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM, "no engine can be launched");
  }
  const auto run = [=, blend = Blend::From(alpha, beta, convolution.type)] {
    if (TheProcess().machine.skips_arithmetic) return true;
    Scribble(buffers.workspace, algorithm.workspace);
    const uint64_t noise = algorithm.deterministic ? 0 : Scramble(++TheProcess().noise);
    Convolve(convolution, buffers.x, buffers.w, buffers.y, blend, noise);
    Scribble(buffers.workspace, algorithm.workspace);
    return true;
  };
  Submit(StreamOf(descriptors), {run, CheckBuffers(convolution, buffers)});
  ++TheProcess().counters.convolutions;
}

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Geometry = cudnnConvolutionDescriptor_t;

}  // namespace

extern "C" {

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(Handle handle, Tensor x, Filter w,
                                                     Geometry geometry, Tensor y, int requested,
                                                     int* returned,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return DnnCall(__func__, [&] {
    Report({Pass::kForward, handle, x, w, geometry, y}, SIZE_MAX, requested, returned, results);
  });
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(Handle handle, Tensor x, const void* x_data,
                                                     Filter w, const void* w_data,
                                                     Geometry geometry, Tensor y, void* y_data,
                                                     int requested, int* returned,
                                                     cudnnConvolutionFwdAlgoPerf_t* results,
                                                     void* workspace, size_t workspace_bytes) {
  return DnnCall(__func__, [&] {
    Search({Pass::kForward, handle, x, w, geometry, y},
           {x_data, w_data, y_data, workspace, workspace_bytes}, requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle handle, Tensor x, Filter w,
                                                      Geometry geometry, Tensor y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return DnnCall(__func__, [&] {
    Required(bytes) = WorkspaceSize({Pass::kForward, handle, x, w, geometry, y}, algorithm);
  });
}

cudnnStatus_t cudnnConvolutionForward(Handle handle, const void* alpha, Tensor x,
                                      const void* x_data, Filter w, const void* w_data,
                                      Geometry geometry, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t workspace_bytes, const void* beta,
                                      Tensor y, void* y_data) {
  return DnnCall(__func__, [&] {
    Queue({Pass::kForward, handle, x, w, geometry, y},
          {x_data, w_data, y_data, workspace, workspace_bytes}, algorithm, alpha, beta);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    Handle handle, Filter w, Tensor y, Geometry geometry, Tensor x, int requested, int* returned,
    cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return DnnCall(__func__, [&] {
    Report({Pass::kBackwardData, handle, x, w, geometry, y}, SIZE_MAX, requested, returned,
           results);
  });
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithmEx(
    Handle handle, Filter w, const void* w_data, Tensor y, const void* y_data, Geometry geometry,
    Tensor x, void* x_data, int requested, int* returned,
    cudnnConvolutionBwdDataAlgoPerf_t* results, void* workspace, size_t workspace_bytes) {
  return DnnCall(__func__, [&] {
    Search({Pass::kBackwardData, handle, x, w, geometry, y},
           {x_data, w_data, y_data, workspace, workspace_bytes}, requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle handle, Filter w, Tensor y,
                                                           Geometry geometry, Tensor x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return DnnCall(__func__, [&] {
    Required(bytes) = WorkspaceSize({Pass::kBackwardData, handle, x, w, geometry, y}, algorithm);
  });
}

cudnnStatus_t cudnnConvolutionBackwardData(Handle handle, const void* alpha, Filter w,
                                           const void* w_data, Tensor y, const void* y_data,
                                           Geometry geometry,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t workspace_bytes, const void* beta, Tensor x,
                                           void* x_data) {
  return DnnCall(__func__, [&] {
    Queue({Pass::kBackwardData, handle, x, w, geometry, y},
          {x_data, w_data, y_data, workspace, workspace_bytes}, algorithm, alpha, beta);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    Handle handle, Tensor x, Tensor y, Geometry geometry, Filter w, int requested, int* returned,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return DnnCall(__func__, [&] {
    Report({Pass::kBackwardFilter, handle, x, w, geometry, y}, SIZE_MAX, requested, returned,
           results);
  });
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithmEx(
    Handle handle, Tensor x, const void* x_data, Tensor y, const void* y_data, Geometry geometry,
    Filter w, void* w_data, int requested, int* returned,
    cudnnConvolutionBwdFilterAlgoPerf_t* results, void* workspace, size_t workspace_bytes) {
  return DnnCall(__func__, [&] {
    Search({Pass::kBackwardFilter, handle, x, w, geometry, y},
           {x_data, w_data, y_data, workspace, workspace_bytes}, requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    Handle handle, Tensor x, Tensor y, Geometry geometry, Filter w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return DnnCall(__func__, [&] {
    Required(bytes) = WorkspaceSize({Pass::kBackwardFilter, handle, x, w, geometry, y}, algorithm);
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(Handle handle, const void* alpha, Tensor x,
                                             const void* x_data, Tensor y, const void* y_data,
                                             Geometry geometry,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t workspace_bytes,
                                             const void* beta, Filter w, void* w_data) {
  return DnnCall(__func__, [&] {
    Queue({Pass::kBackwardFilter, handle, x, w, geometry, y},
          {x_data, w_data, y_data, workspace, workspace_bytes}, algorithm, alpha, beta);
  });
}

}  // extern "C"
}  // namespace coppice::stand_in
