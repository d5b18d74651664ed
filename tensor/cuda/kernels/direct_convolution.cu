#include "tensor/backend/convolution.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

// Convolution by its definition, for what cuDNN does not take: a thread makes one element of the
// result. It sums in fp64, because one thread may add millions of terms in a row.
namespace coppice::cuda {
namespace {

// Height or width.
struct Axis {
  // The input under `tap` of the window of output `o`, or -1 in the padding.
  __device__ int64_t input_at(int64_t o, int64_t tap) const {
    const int64_t i = o * stride + tap * dilation - padding;
    return i >= 0 && i < input_size ? i : -1;
  }
  // The output that has input `i` under `tap`, or -1 if none has.
  __device__ int64_t output_at(int64_t i, int64_t tap) const {
    const int64_t start = i + padding - tap * dilation;
    return start >= 0 && start % stride == 0 && start / stride < output_size ? start / stride : -1;
  }

  int64_t input_size, output_size, window, stride, padding, dilation;
};

// An element of a channels-last tensor. For a weight, `n` is the output channel.
struct Place {
  int64_t n, y, x, c;
};

struct Extent {
  explicit Extent(const View& view)
      : count(view.count()), height(view.shape[2]), width(view.shape[3]), channels(view.shape[1]) {}

  __device__ int64_t offset(int64_t n, int64_t y, int64_t x, int64_t c) const {
    return ((n * height + y) * width + x) * channels + c;
  }
  __device__ Place locate(int64_t at) const {
    const int64_t pixel = at / channels;
    return {pixel / width / height, pixel / width % height, pixel % width, at % channels};
  }

  int64_t count, height, width, channels;
};

struct Layer {
  Layer(const kernel::ConvGeometry& geometry, const View& x, const View& w, const View& y)
      : input(x),
        weight(w),
        output(y),
        batch(x.shape[0]),
        group_outputs(w.shape[0] / geometry.groups) {
    const auto axis = [&](int i) {
      return Axis{x.shape[2 + i],     y.shape[2 + i],      w.shape[2 + i],
                  geometry.stride[i], geometry.padding[i], geometry.dilation[i]};
    };
    rows = axis(0);
    columns = axis(1);
  }

  // The first input channel that an output channel reads.
  __device__ int64_t first_channel(int64_t output_channel) const {
    return output_channel / group_outputs * weight.channels;
  }

  Extent input, weight, output;
  int64_t batch;
  int64_t group_outputs;
  Axis rows, columns;
};

template <class T>
__device__ double product(T a, T b) {
  return convert<double>(a) * convert<double>(b);
}

template <class T>
COPPICE_KERNEL forward_kernel(Layer layer, const T* input, const T* weight, T* output) {
  for (int64_t item = first_item(); item < layer.output.count; item += item_step()) {
    const Place at = layer.output.locate(item);
    double sum = 0;
    for (int64_t r = 0; r < layer.rows.window; ++r) {
      for (int64_t s = 0; s < layer.columns.window; ++s) {
        const int64_t y = layer.rows.input_at(at.y, r);
        const int64_t x = layer.columns.input_at(at.x, s);
        if (y < 0 || x < 0) continue;
        const T* pixel = input + layer.input.offset(at.n, y, x, layer.first_channel(at.c));
        const T* tap = weight + layer.weight.offset(at.c, r, s, 0);
        for (int64_t c = 0; c < layer.weight.channels; ++c) sum += product(pixel[c], tap[c]);
      }
    }
    output[item] = convert<T>(sum);
  }
}

template <class T>
COPPICE_KERNEL backward_input_kernel(Layer layer, const T* grad_output, const T* weight,
                                     T* grad_input) {
  for (int64_t item = first_item(); item < layer.input.count; item += item_step()) {
    const Place at = layer.input.locate(item);
    const int64_t first = at.c / layer.weight.channels * layer.group_outputs;
    const int64_t c = at.c % layer.weight.channels;
    double sum = 0;
    for (int64_t r = 0; r < layer.rows.window; ++r) {
      for (int64_t s = 0; s < layer.columns.window; ++s) {
        const int64_t y = layer.rows.output_at(at.y, r);
        const int64_t x = layer.columns.output_at(at.x, s);
        if (y < 0 || x < 0) continue;
        for (int64_t k = first; k < first + layer.group_outputs; ++k) {
          sum += product(grad_output[layer.output.offset(at.n, y, x, k)],
                         weight[layer.weight.offset(k, r, s, c)]);
        }
      }
    }
    grad_input[item] = convert<T>(sum);
  }
}

template <class T, class Result>
COPPICE_KERNEL backward_weight_kernel(Layer layer, const T* grad_output, const T* input,
                                      Result* grad_weight) {
  for (int64_t item = first_item(); item < layer.weight.count; item += item_step()) {
    const Place at = layer.weight.locate(item);
    const int64_t c = layer.first_channel(at.n) + at.c;
    double sum = 0;
    for (int64_t n = 0; n < layer.batch; ++n) {
      for (int64_t p = 0; p < layer.rows.output_size; ++p) {
        for (int64_t q = 0; q < layer.columns.output_size; ++q) {
          const int64_t y = layer.rows.input_at(p, at.y);
          const int64_t x = layer.columns.input_at(q, at.x);
          if (y < 0 || x < 0) continue;
          sum += product(grad_output[layer.output.offset(n, p, q, at.n)],
                         input[layer.input.offset(n, y, x, c)]);
        }
      }
    }
    grad_weight[item] = convert<Result>(sum);
  }
}

class DirectConvolution final : public kernel::ConvolutionKernels {
 public:
  using ConvolutionKernels::run;

  explicit DirectConvolution(StreamContext& context) : context_(context) {}

  void run(const kernel::ConvForward& call) override {
    const Layer layer(call.geometry, call.input, call.weight, call.output);
    visit_floating(call.input.dtype, [&]<class T>(T) {
      start(forward_kernel<T>, layer, call.input, call.weight, call.output);
    });
  }
  void run(const kernel::ConvBackwardInput& call) override {
    const Layer layer(call.geometry, call.grad_input, call.weight, call.grad_output);
    visit_floating(call.weight.dtype, [&]<class T>(T) {
      start(backward_input_kernel<T>, layer, call.grad_output, call.weight, call.grad_input);
    });
  }
  void run(const kernel::ConvBackwardWeight& call) override {
    const Layer layer(call.geometry, call.input, call.grad_weight, call.grad_output);
    visit_narrowing(call.grad_weight, call.input, [&]<class Result, class T>(Result, T) {
      start(backward_weight_kernel<T, Result>, layer, call.grad_output, call.input,
            call.grad_weight);
    });
  }

 private:
  template <class T, class Result>
  void start(void (*pass)(Layer, const T*, const T*, Result*), const Layer& layer, const View& a,
             const View& b, const View& result) {
    context_.count_bytes(a, b, result);
    launch(context_, "conv2d", blocks_for(result.count()), pass, layer, a.as<T>(), b.as<T>(),
           result.as<Result>());
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::ConvolutionKernels> make_direct_convolution(StreamContext& context) {
  return std::make_unique<DirectConvolution>(context);
}

}  // namespace coppice::cuda
