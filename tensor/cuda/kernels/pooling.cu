#include "tensor/backend/pooling.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

// A thread takes one pack of channels at one pixel of the result. The backward kernels gather from
// the windows that cover their pixel, so no two threads add to one place.
namespace coppice::cuda {
namespace {

// Height or width.
struct Axis {
  Axis(const kernel::PoolGeometry& geometry, const View& input, const View& output, int axis)
      : input_size(to_int(input.shape[2 + axis], "pool2d")),
        output_size(to_int(output.shape[2 + axis], "pool2d")),
        window(to_int(geometry.window[axis], "pool2d")),
        stride(to_int(geometry.stride[axis], "pool2d")),
        padding(to_int(geometry.padding[axis], "pool2d")) {
    to_int(input.shape[2 + axis] + 2 * geometry.padding[axis], "pool2d");
  }

  // The inputs under the window of output `o`.
  __device__ int first_input(int o) const {
    return o * stride < padding ? 0 : o * stride - padding;
  }
  __device__ int end_input(int o) const {
    const int end = o * stride - padding + window;
    return end < input_size ? end : input_size;
  }
  // The outputs whose windows cover input `i`.
  __device__ int first_output(int i) const {
    return i + padding < window ? 0 : (i + padding - window) / stride + 1;
  }
  __device__ int end_output(int i) const {
    const int end = (i + padding) / stride + 1;
    return end < output_size ? end : output_size;
  }
  __device__ int place_in_window(int i, int o) const { return i + padding - o * stride; }

  int input_size;
  int output_size;
  int window;
  int stride;
  int padding;
};

struct Pool {
  // Calls visit(offset in the input, place in the window) under the output element at `offset`.
  template <class Visit>
  __device__ void for_each_input(int64_t offset, const Visit& visit) const {
    const Pixel out = locate(offset, height.output_size, width.output_size);
    for (int y = height.first_input(out.y); y < height.end_input(out.y); ++y) {
      for (int x = width.first_input(out.x); x < width.end_input(out.x); ++x) {
        visit(((out.image * height.input_size + y) * width.input_size + x) * channels + out.channel,
              place(y, x, out.y, out.x));
      }
    }
  }

  // Calls visit(offset in the output, place in its window) over the input element at `offset`.
  template <class Visit>
  __device__ void for_each_output(int64_t offset, const Visit& visit) const {
    const Pixel in = locate(offset, height.input_size, width.input_size);
    for (int y = height.first_output(in.y); y < height.end_output(in.y); ++y) {
      for (int x = width.first_output(in.x); x < width.end_output(in.x); ++x) {
        visit(((in.image * height.output_size + y) * width.output_size + x) * channels + in.channel,
              place(in.y, in.x, y, x));
      }
    }
  }

  struct Pixel {
    int64_t image;
    int y;
    int x;
    int64_t channel;
  };

  __device__ Pixel locate(int64_t offset, int rows, int columns) const {
    const int64_t pixel = offset / channels;
    const int64_t row = pixel / columns;
    return {row / rows, static_cast<int>(row % rows), static_cast<int>(pixel % columns),
            offset % channels};
  }

  __device__ int64_t place(int input_y, int input_x, int output_y, int output_x) const {
    return int64_t{height.place_in_window(input_y, output_y)} * width.window +
           width.place_in_window(input_x, output_x);
  }

  Axis height;
  Axis width;
  int64_t channels;
};

template <class T, int kWidth>
COPPICE_KERNEL max_pool_kernel(Pool pool, int64_t packs, const T* __restrict__ input,
                               T* __restrict__ output, uint8_t* __restrict__ winner) {
  for (int64_t item = first_item(); item < packs; item += item_step()) {
    Pack<T, kWidth> best{};
    Pack<uint8_t, kWidth> best_place{};
    bool is_first = true;
    pool.for_each_input(item * kWidth, [&](int64_t at, int64_t place) {
      const Pack<T, kWidth> x = load_pack<kWidth>(input + at);
      COPPICE_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (is_first || widen(x[i]) > widen(best[i]) || scalar::is_nan(widen(x[i]))) {
          best[i] = x[i];
          best_place[i] = static_cast<uint8_t>(place);
        }
      }
      is_first = false;
    });
    store_pack(output + item * kWidth, best);
    store_pack(winner + item * kWidth, best_place);
  }
}

template <class T, int kWidth>
__device__ void store_divided(T* result, const Wide<T> (&sums)[kWidth], Wide<T> divisor) {
  Pack<T, kWidth> pack;
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) pack[i] = convert<T>(sums[i] / divisor);
  store_pack(result, pack);
}

template <class T, int kWidth>
COPPICE_KERNEL max_pool_backward_kernel(Pool pool, int64_t packs, const T* __restrict__ grad_output,
                                        const uint8_t* __restrict__ winner,
                                        T* __restrict__ grad_input) {
  for (int64_t item = first_item(); item < packs; item += item_step()) {
    Wide<T> sums[kWidth] = {};
    pool.for_each_output(item * kWidth, [&](int64_t at, int64_t place) {
      const Pack<T, kWidth> grad = load_pack<kWidth>(grad_output + at);
      const Pack<uint8_t, kWidth> won = load_pack<kWidth>(winner + at);
      COPPICE_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (won[i] == static_cast<uint8_t>(place)) sums[i] += widen(grad[i]);
      }
    });
    store_divided(grad_input + item * kWidth, sums, 1);
  }
}

// Either direction: both add up what is linked to a pixel, and divide by the window's area.
template <class T, int kWidth, bool kBackward>
COPPICE_KERNEL average_pool_kernel(Pool pool, int64_t packs, const T* __restrict__ source,
                                   T* __restrict__ result) {
  const auto area = static_cast<Wide<T>>(int64_t{pool.height.window} * pool.width.window);
  for (int64_t item = first_item(); item < packs; item += item_step()) {
    Wide<T> sums[kWidth] = {};
    const auto add = [&](int64_t at, int64_t) {
      const Pack<T, kWidth> pack = load_pack<kWidth>(source + at);
      COPPICE_UNROLL
      for (int i = 0; i < kWidth; ++i) sums[i] += widen(pack[i]);
    };
    if constexpr (kBackward) {
      pool.for_each_output(item * kWidth, add);
    } else {
      pool.for_each_input(item * kWidth, add);
    }
    store_divided(result + item * kWidth, sums, area);
  }
}

// Calls start.operator()<T, kWidth>(pool) with the widest packs that the views allow.
template <class Start>
void visit_pool(const kernel::PoolGeometry& geometry, const View& input, const View& output,
                const View& winner, const Start& start) {
  const Pool pool{{geometry, input, output, 0}, {geometry, input, output, 1}, input.shape[1]};
  visit_floating(input.dtype, [&]<class T>(T) {
    visit_packing<T>(pool.channels, {input.data, output.data, winner.data},
                     [&]<class Whole>(Whole) {
                       start.template operator()<T, Whole::value ? kPackWidth<T> : 1>(pool);
                     });
  });
}

class Pooling final : public kernel::PoolingKernels {
 public:
  explicit Pooling(StreamContext& context) : context_(context) {}

  void run(const kernel::MaxPool& call) override {
    context_.count_bytes(call.input, call.output, call.winner);
    const auto start = [&]<class T, int kWidth>(const Pool& pool) {
      const int64_t packs = call.output.count() / kWidth;
      launch(context_, "max_pool2d", blocks_for(packs), max_pool_kernel<T, kWidth>, pool, packs,
             call.input.as<T>(), call.output.as<T>(), call.winner.as<uint8_t>());
    };
    visit_pool(call.geometry, call.input, call.output, call.winner, start);
  }

  void run(const kernel::MaxPoolBackward& call) override {
    context_.count_bytes(call.grad_output, call.winner, call.grad_input);
    const auto start = [&]<class T, int kWidth>(const Pool& pool) {
      const int64_t packs = call.grad_input.count() / kWidth;
      launch(context_, "max_pool2d backward", blocks_for(packs),
             max_pool_backward_kernel<T, kWidth>, pool, packs, call.grad_output.as<T>(),
             call.winner.as<uint8_t>(), call.grad_input.as<T>());
    };
    visit_pool(call.geometry, call.grad_input, call.grad_output, call.winner, start);
  }

  void run(const kernel::AveragePool& call) override {
    context_.count_bytes(call.input, call.output);
    const auto start = [&]<class T, int kWidth>(const Pool& pool) {
      const int64_t packs = call.output.count() / kWidth;
      launch(context_, "avg_pool2d", blocks_for(packs), average_pool_kernel<T, kWidth, false>, pool,
             packs, call.input.as<T>(), call.output.as<T>());
    };
    visit_pool(call.geometry, call.input, call.output, {}, start);
  }

  void run(const kernel::AveragePoolBackward& call) override {
    context_.count_bytes(call.grad_output, call.grad_input);
    const auto start = [&]<class T, int kWidth>(const Pool& pool) {
      const int64_t packs = call.grad_input.count() / kWidth;
      launch(context_, "avg_pool2d backward", blocks_for(packs),
             average_pool_kernel<T, kWidth, true>, pool, packs, call.grad_output.as<T>(),
             call.grad_input.as<T>());
    };
    visit_pool(call.geometry, call.grad_input, call.grad_output, {}, start);
  }

 private:
  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::PoolingKernels> make_pooling(StreamContext& context) {
  return std::make_unique<Pooling>(context);
}

}  // namespace coppice::cuda
