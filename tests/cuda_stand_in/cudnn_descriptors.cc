#include "tests/cuda_stand_in/cudnn_descriptors.h"

#include <climits>
#include <cstdio>

#include "tests/cuda_stand_in/stream.h"

namespace coppice::stand_in {
namespace {

struct Array : Object {
  Layout layout;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
};

struct TensorDescriptor : Array {
  static constexpr const char* kKind = "tensor descriptor";
};

struct FilterDescriptor : Array {
  static constexpr const char* kKind = "filter descriptor";
};

struct ConvolutionDescriptor : Object {
  static constexpr const char* kKind = "convolution descriptor";
  bool is_set = false;
  Window vertical, horizontal;
  int groups = 1;
  cudnnConvolutionMode_t mode = CUDNN_CONVOLUTION;
  cudnnDataType_t compute_type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math_type = CUDNN_DEFAULT_MATH;
};

std::string ShapeText(const Layout& a) {
  return Text("[", a.n, ", ", a.c, ", ", a.h, ", ", a.w, "]");
}

Layout MakeLayout(cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c, int h, int w) {
  const Layout layout = {n, c, h, w, format == CUDNN_TENSOR_NHWC};
  if (n <= 0 || c <= 0 || h <= 0 || w <= 0) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "sizes must be positive, not ", ShapeText(layout));
  }
  if (format != CUDNN_TENSOR_NCHW && format != CUDNN_TENSOR_NHWC) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "format ", format, " is not for floating-point data");
  }
  if (type != CUDNN_DATA_FLOAT && type != CUDNN_DATA_DOUBLE && type != CUDNN_DATA_BFLOAT16) {
    Refuse(CUDNN_STATUS_NOT_SUPPORTED, "data type ", type, " is not modelled");
  }
  return layout;
}

void RequireSmallEnough(const Layout& layout) {
  if (static_cast<double>(layout.n) * layout.c * layout.h * layout.w <= INT_MAX) return;
  Fail(CUDNN_STATUS_NOT_SUPPORTED, ShapeText(layout), " has 2^31 elements or more");
}

int64_t OutputSize(int64_t input, int64_t taps, const Window& window) {
  const int64_t room = input + 2 * window.padding - ((taps - 1) * window.dilation + 1);
  if (room < 0) Refuse(CUDNN_STATUS_BAD_PARAM, "the filter is larger than the padded input");
  return 1 + room / window.stride;
}

Layout OutputOf(const ConvolutionDescriptor& convolution, const Layout& x, const Layout& w) {
  if (!convolution.is_set || x.n == 0 || w.n == 0) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "a descriptor has not been set");
  }
  if (x.c != w.c * convolution.groups) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "the channels of input ", ShapeText(x), " and filter ",
           ShapeText(w), " disagree for ", convolution.groups, " groups");
  }
  return {x.n, w.n, OutputSize(x.h, w.h, convolution.vertical),
          OutputSize(x.w, w.w, convolution.horizontal)};
}

}  // namespace

cudnnStatus_t DnnCall(const char* call, const std::function<void()>& body) {
  return static_cast<cudnnStatus_t>(Enter(call, CUDNN_STATUS_BAD_PARAM, body));
}

cudnnMathType_t MathTypeOf(cudnnConvolutionDescriptor_t convolution) {
  return Find<ConvolutionDescriptor>(convolution).math_type;
}

Convolution Resolve(const Descriptors& descriptors) {
  RequireCurrentDevice(Find<DnnHandle>(descriptors.handle));
  const Array& x = Find<TensorDescriptor>(descriptors.x);
  const Array& w = Find<FilterDescriptor>(descriptors.w);
  const Array& y = Find<TensorDescriptor>(descriptors.y);
  const auto& convolution = Find<ConvolutionDescriptor>(descriptors.convolution);
  const std::string expected = ShapeText(OutputOf(convolution, x.layout, w.layout));
  if (ShapeText(y.layout) != expected) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "the output is ", ShapeText(y.layout), ", not ", expected);
  }
  RequireSmallEnough(x.layout);
  RequireSmallEnough(y.layout);
  if (w.layout.n % convolution.groups != 0) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "the groups do not divide the output channels");
  }
  if (x.type != w.type || x.type != y.type) {
    Refuse(CUDNN_STATUS_BAD_PARAM, "the three tensors must have one data type");
  }
  const bool is_double = x.type == CUDNN_DATA_DOUBLE, is_float = x.type == CUDNN_DATA_FLOAT;
  if (convolution.compute_type != (is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)) {
    Refuse(CUDNN_STATUS_NOT_SUPPORTED, "data type ", x.type, " cannot be computed in type ",
           convolution.compute_type);
  }
  if (w.layout.channels_last && !(x.layout.channels_last && y.layout.channels_last)) {
    Refuse(CUDNN_STATUS_NOT_SUPPORTED_LAYOUT, "an NHWC filter needs NHWC tensors");
  }
  if (is_double && w.layout.channels_last && descriptors.pass == Pass::kBackwardFilter) {
    Refuse(CUDNN_STATUS_NOT_SUPPORTED, "no algorithm gives an NHWC filter's gradient in fp64");
  }
  const bool has_ampere_types = TheProcess().machine.compute_capability >= 80;
  if (x.type == CUDNN_DATA_BFLOAT16 && !has_ampere_types) {
    Fail(CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, "bf16 needs compute capability 8.0");
  }
  return {
      .pass = descriptors.pass,
      .type = is_double ? Real::kDouble : (is_float ? Real::kFloat : Real::kBFloat16),
      .x = x.layout,
      .w = w.layout,
      .y = y.layout,
      .vertical = convolution.vertical,
      .horizontal = convolution.horizontal,
      .groups = convolution.groups,
      .flips_filter = convolution.mode == CUDNN_CONVOLUTION,
      .rounds_to_tf32 = is_float && has_ampere_types && convolution.math_type != CUDNN_FMA_MATH};
}

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    default:
      return status == CUDNN_STATUS_NOT_INITIALIZED ? "CUDNN_STATUS_NOT_INITIALIZED"
                                                    : "CUDNN_UNKNOWN_STATUS";
  }
}

void cudnnGetLastErrorString(char* message, size_t size) {
  std::snprintf(message, size, "%s", ThisThread().last_message.c_str());
  ThisThread().last_message.clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return static_cast<cudnnStatus_t>(Enter(__func__, CUDNN_STATUS_NOT_INITIALIZED, [&] {
    RequireDevice();
    RequireNoCapture();
    Create<DnnHandle>(handle);
  }));
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return DnnCall(__func__, [&] {
    RequireCurrentDevice(Find<DnnHandle>(handle));
    RequireNoCapture();
    Destroy<DnnHandle>(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t dnn, cudaStream_t stream) {
  return DnnCall(__func__, [&] {
    DnnHandle& handle = Find<DnnHandle>(dnn);
    if (stream != nullptr && FindStream(stream).device != handle.device) {
      Refuse(CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH, "the stream is on another device");
    }
    handle.stream = stream;
    handle.streams_in_use = {stream};
  });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return DnnCall(__func__, [&] { Create<TensorDescriptor>(tensor); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return DnnCall(__func__, [&] { Create<FilterDescriptor>(filter); });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
  return DnnCall(__func__, [&] { Create<ConvolutionDescriptor>(convolution); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return DnnCall(__func__, [&] { Destroy<TensorDescriptor>(tensor); });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return DnnCall(__func__, [&] { Destroy<FilterDescriptor>(filter); });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  return DnnCall(__func__, [&] { Destroy<ConvolutionDescriptor>(convolution); });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t handle, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return DnnCall(__func__, [&] {
    Array& tensor = Find<TensorDescriptor>(handle);
    tensor.layout = MakeLayout(format, type, n, c, h, w);
    tensor.type = type;
    // The real library, too, keeps the sizes that it refuses.
    RequireSmallEnough(tensor.layout);
  });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return DnnCall(__func__, [&] {
    Array& filter = Find<FilterDescriptor>(handle);
    filter.layout = MakeLayout(format, type, k, c, h, w);
    filter.type = type;
  });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t handle, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute_type) {
  return DnnCall(__func__, [&] {
    auto& convolution = Find<ConvolutionDescriptor>(handle);
    if (pad_h < 0 || pad_w < 0 || stride_h < 1 || stride_w < 1 || dilation_h < 1 ||
        dilation_w < 1) {
      Refuse(CUDNN_STATUS_BAD_PARAM, "padding is negative, or a stride or dilation is below 1");
    }
    if (compute_type != CUDNN_DATA_FLOAT && compute_type != CUDNN_DATA_DOUBLE &&
        compute_type != CUDNN_DATA_HALF) {
      Refuse(CUDNN_STATUS_BAD_PARAM, "type ", compute_type, " is no compute type");
    }
    convolution.is_set = true;
    convolution.vertical = {pad_h, stride_h, dilation_h};
    convolution.horizontal = {pad_w, stride_w, dilation_w};
    convolution.mode = mode;
    convolution.compute_type = compute_type;
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
  return DnnCall(__func__, [&] {
    if (groups < 1) Refuse(CUDNN_STATUS_BAD_PARAM, "the group count must be positive");
    Find<ConvolutionDescriptor>(handle).groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t type) {
  return DnnCall(__func__, [&] { Find<ConvolutionDescriptor>(handle).math_type = type; });
}

cudnnStatus_t cudnnGetConvolution2dForwardOutputDim(cudnnConvolutionDescriptor_t convolution,
                                                    cudnnTensorDescriptor_t x,
                                                    cudnnFilterDescriptor_t filter, int* n, int* c,
                                                    int* h, int* w) {
  return DnnCall(__func__, [&] {
    const Layout y =
        OutputOf(Find<ConvolutionDescriptor>(convolution), Find<TensorDescriptor>(x).layout,
                 Find<FilterDescriptor>(filter).layout);
    Required(n) = y.n;
    Required(c) = y.c;
    Required(h) = y.h;
    Required(w) = y.w;
  });
}

}  // extern "C"
}  // namespace coppice::stand_in
