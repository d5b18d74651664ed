#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"

namespace coppice::cpu {
namespace {

// Up to kRunLength channels of one pixel.
struct Pixel {
  int64_t image;
  std::array<int64_t, 2> place;  // Row and column.
  int64_t channel;
  int64_t n;

  // Of the same image and channels, at another place in an image of shape `shape`.
  int64_t offset_in(const Shape& shape, int64_t row, int64_t column) const {
    return ((image * shape[2] + row) * shape[3] + column) * shape[1] + channel;
  }
  int64_t offset_in(const Shape& shape) const { return offset_in(shape, place[0], place[1]); }
};

// Calls body(offset, place in the window) for each input under an output pixel's window.
template <class Body>
void for_each_input(const kernel::PoolGeometry& geometry, const Pixel& pixel, const Shape& input,
                    const Body& body) {
  const int64_t top = pixel.place[0] * geometry.stride[0] - geometry.padding[0];
  const int64_t left = pixel.place[1] * geometry.stride[1] - geometry.padding[1];
  const int64_t bottom = std::min(input[2], top + geometry.window[0]);
  const int64_t right = std::min(input[3], left + geometry.window[1]);
  for (int64_t row = std::max<int64_t>(top, 0); row < bottom; ++row) {
    for (int64_t column = std::max<int64_t>(left, 0); column < right; ++column) {
      body(pixel.offset_in(input, row, column), (row - top) * geometry.window[1] + column - left);
    }
  }
}

// The converse: for each output whose window covers an input pixel.
template <class Body>
void for_each_output(const kernel::PoolGeometry& geometry, const Pixel& pixel, const Shape& output,
                     const Body& body) {
  std::array<int64_t, 2> padded{};
  std::array<int64_t, 2> first{};
  std::array<int64_t, 2> last{};
  for (int axis = 0; axis < 2; ++axis) {
    padded[axis] = pixel.place[axis] + geometry.padding[axis];
    const int64_t earliest_start = std::max<int64_t>(padded[axis] - geometry.window[axis] + 1, 0);
    first[axis] = divide_up(earliest_start, geometry.stride[axis]);
    last[axis] = std::min(output[axis + 2] - 1, padded[axis] / geometry.stride[axis]);
  }
  for (int64_t row = first[0]; row <= last[0]; ++row) {
    for (int64_t column = first[1]; column <= last[1]; ++column) {
      body(pixel.offset_in(output, row, column),
           (padded[0] - row * geometry.stride[0]) * geometry.window[1] + padded[1] -
               column * geometry.stride[1]);
    }
  }
}

float inverse_area(const kernel::PoolGeometry& geometry) {
  return 1 / static_cast<float>(geometry.window[0] * geometry.window[1]);
}

class Pooling final : public Family<kernel::PoolingKernels> {
 public:
  using Family::Family;

  void run(const kernel::MaxPool& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    produce(call.output, call.input, [&](const Pixel& pixel, FloatRun& x, float* best) {
      uint8_t* winner = call.winner.as<uint8_t>() + pixel.offset_in(call.output.shape);
      bool is_first = true;
      for_each_input(call.geometry, pixel, call.input.shape, [&](int64_t offset, int64_t place) {
        const float* values = x.read(offset, pixel.n);
        if (std::exchange(is_first, false)) {
          std::copy_n(values, pixel.n, best);
          std::fill_n(winner, pixel.n, place);
        } else {
          loops_.keep_larger(values, place, best, winner, pixel.n);
        }
      });
    });
  }

  void run(const kernel::MaxPoolBackward& call) override {
    if (!is_tuned(call.grad_output.dtype)) return context_.reference.run(call);
    produce(call.grad_input, call.grad_output, [&](const Pixel& pixel, FloatRun& dy, float* dx) {
      for_each_output(call.geometry, pixel, call.grad_output.shape, [&](int64_t at, int64_t place) {
        loops_.accumulate_winners(dy.read(at, pixel.n), call.winner.as<uint8_t>() + at, place, dx,
                                  pixel.n);
      });
    });
  }

  void run(const kernel::AveragePool& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    produce(call.output, call.input, [&](const Pixel& pixel, FloatRun& x, float* y) {
      for_each_input(call.geometry, pixel, call.input.shape, [&](int64_t at, int64_t) {
        loops_.accumulate(x.read(at, pixel.n), inverse_area(call.geometry), y, pixel.n);
      });
    });
  }

  void run(const kernel::AveragePoolBackward& call) override {
    if (!is_tuned(call.grad_output.dtype)) return context_.reference.run(call);
    produce(call.grad_input, call.grad_output, [&](const Pixel& pixel, FloatRun& dy, float* dx) {
      for_each_output(call.geometry, pixel, call.grad_output.shape, [&](int64_t at, int64_t) {
        loops_.accumulate(dy.read(at, pixel.n), inverse_area(call.geometry), dx, pixel.n);
      });
    });
  }

 private:
  // Calls compute(pixel, reader of `source`, zeroed values) for each pixel of `result`.
  template <class Compute>
  void produce(const View& result, const View& source, const Compute& compute) {
    if (result.count() == 0) return;
    const Shape& shape = result.shape;
    const int64_t rows_per_tile = kTileElements / (shape[1] * shape[3]);
    context_.for_each_range(shape[0] * shape[2], rows_per_tile, [&](int64_t begin, int64_t end) {
      FloatRun reader(loops_, source);
      FloatRun writer(loops_, result);
      for (int64_t row = begin; row < end; ++row) {
        Pixel pixel{.image = row / shape[2], .place = {row % shape[2], 0}};
        for (; pixel.place[1] < shape[3]; ++pixel.place[1]) {
          for (pixel.channel = 0; pixel.channel < shape[1]; pixel.channel += pixel.n) {
            pixel.n = std::min(kRunLength, shape[1] - pixel.channel);
            const int64_t offset = pixel.offset_in(shape);
            std::fill_n(writer.target(offset), pixel.n, 0.0F);
            compute(pixel, reader, writer.target(offset));
            writer.commit(offset, pixel.n);
          }
        }
      }
    });
  }
};

}  // namespace

std::unique_ptr<kernel::PoolingKernels> make_pooling(const SharedContext& context) {
  return std::make_unique<Pooling>(context);
}

}  // namespace coppice::cpu
