#include <cmath>

#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"

namespace coppice::cpu {
namespace {

// Rows count through all the images. A strip is one place in the window, along one row of outputs.
struct Strip {
  uint8_t place;
  int64_t input;   // Where it starts in the row of inputs,
  int64_t output;  // and in that of outputs.
  PooledPixels pixels;
};

class Windows {
 public:
  Windows(const kernel::PoolGeometry& geometry, const Shape& input, const Shape& output)
      : geometry_(geometry), input_(input), output_(output) {}

  // Calls body(input row, its row in the window) for those under an output row.
  template <class Body>
  void for_each_input_row(int64_t output_row, const Body& body) const {
    const int64_t top = output_row % output_[2] * geometry_.stride[0] - geometry_.padding[0];
    const int64_t bottom = std::min(input_[2], top + geometry_.window[0]);
    for (int64_t row = std::max<int64_t>(top, 0); row < bottom; ++row)
      body(output_row / output_[2] * input_[2] + row, row - top);
  }

  // The converse: body(output row, the input row's row in its window).
  template <class Body>
  void for_each_output_row(int64_t input_row, const Body& body) const {
    const int64_t padded = input_row % input_[2] + geometry_.padding[0];
    const int64_t stride = geometry_.stride[0];
    for (int64_t row = divide_up(std::max<int64_t>(padded - geometry_.window[0] + 1, 0), stride);
         row <= std::min(output_[2] - 1, padded / stride); ++row)
      body(input_row / input_[2] * output_[2] + row, padded - row * stride);
  }

  // Without the pixels whose input there is padding.
  Strip strip(int64_t row, int64_t column) const {
    const int64_t stride = geometry_.stride[1];
    const int64_t left = column - geometry_.padding[1];
    const int64_t first = divide_up(std::max<int64_t>(-left, 0), stride);
    const int64_t end = std::min(output_[3], divide_up(input_[3] - left, stride));
    const int64_t channels = input_[1];
    if (end <= first) return {};
    return {static_cast<uint8_t>(row * geometry_.window[1] + column),
            (left + first * stride) * channels,
            first * channels,
            {end - first, channels, stride * channels}};
  }

  // The first place of an output pixel's window that is not padding.
  int64_t first_place(int64_t output_row, int64_t column) const {
    const auto skipped = [&](int axis, int64_t at) {
      return std::max<int64_t>(geometry_.padding[axis] - at * geometry_.stride[axis], 0);
    };
    return skipped(0, output_row % output_[2]) * geometry_.window[1] + skipped(1, column);
  }

 private:
  const kernel::PoolGeometry& geometry_;
  const Shape& input_;
  const Shape& output_;
};

float inverse_area(const kernel::PoolGeometry& geometry) {
  return 1 / static_cast<float>(geometry.window[0] * geometry.window[1]);
}

int64_t row_length(const View& images) { return images.shape[1] * images.shape[3]; }

class Pooling final : public Family<kernel::PoolingKernels> {
 public:
  using Family::Family;

  void run(const kernel::MaxPool& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const Windows windows(call.geometry, call.input.shape, call.output.shape);
    const int64_t channels = call.output.shape[1];
    produce(call.output, call.input, -INFINITY, [&](int64_t row, const auto& read, float* best) {
      uint8_t* const winner = call.winner.as<uint8_t>() + row * row_length(call.output);
      for (int64_t column = 0; column < call.output.shape[3]; ++column)
        std::fill_n(winner + column * channels, channels, windows.first_place(row, column));
      windows.for_each_input_row(row, [&](int64_t input_row, int64_t down) {
        const float* const x = read(input_row);
        for (int64_t across = 0; across < call.geometry.window[1]; ++across) {
          const auto [place, in, out, pixels] = windows.strip(down, across);
          loops_.keep_larger(x + in, place, best + out, winner + out, pixels);
        }
      });
    });
  }

  // In both backward passes, an input adds its outputs' gradients from left to right.
  void run(const kernel::MaxPoolBackward& call) override {
    if (!is_tuned(call.grad_output.dtype)) return context_.reference.run(call);
    const Windows windows(call.geometry, call.grad_input.shape, call.grad_output.shape);
    produce(call.grad_input, call.grad_output, 0, [&](int64_t row, const auto& read, float* dx) {
      windows.for_each_output_row(row, [&](int64_t output_row, int64_t down) {
        const float* const dy = read(output_row);
        const uint8_t* winner = call.winner.as<uint8_t>() + output_row * row_length(call.winner);
        for (int64_t across = call.geometry.window[1] - 1; across >= 0; --across) {
          const auto [place, in, out, pixels] = windows.strip(down, across);
          loops_.accumulate_winners(dy + out, winner + out, place, dx + in, pixels);
        }
      });
    });
  }

  void run(const kernel::AveragePool& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const Windows windows(call.geometry, call.input.shape, call.output.shape);
    produce(call.output, call.input, 0, [&](int64_t row, const auto& read, float* y) {
      windows.for_each_input_row(row, [&](int64_t input_row, int64_t down) {
        const float* const x = read(input_row);
        for (int64_t across = 0; across < call.geometry.window[1]; ++across) {
          const auto [place, in, out, pixels] = windows.strip(down, across);
          for (int64_t i = 0; i < pixels.count; ++i) {
            loops_.accumulate(x + in + i * pixels.input_stride, inverse_area(call.geometry),
                              y + out + i * pixels.channels, pixels.channels);
          }
        }
      });
    });
  }

  void run(const kernel::AveragePoolBackward& call) override {
    if (!is_tuned(call.grad_output.dtype)) return context_.reference.run(call);
    const Windows windows(call.geometry, call.grad_input.shape, call.grad_output.shape);
    produce(call.grad_input, call.grad_output, 0, [&](int64_t row, const auto& read, float* dx) {
      windows.for_each_output_row(row, [&](int64_t output_row, int64_t down) {
        const float* const dy = read(output_row);
        for (int64_t across = call.geometry.window[1] - 1; across >= 0; --across) {
          const auto [place, in, out, pixels] = windows.strip(down, across);
          for (int64_t i = 0; i < pixels.count; ++i) {
            loops_.accumulate(dy + out + i * pixels.channels, inverse_area(call.geometry),
                              dx + in + i * pixels.input_stride, pixels.channels);
          }
        }
      });
    });
  }

 private:
  // Calls compute(row, read, values) for each row of `result`. The values begin as `start`, and
  // read(row) gives a row of `source`.
  template <class Compute>
  void produce(const View& result, const View& source, float start, const Compute& compute) {
    if (result.count() == 0) return;
    const int64_t length = row_length(result);
    const int64_t longest = std::max(length, row_length(source));
    const int64_t rows = result.count() / length;
    const int64_t tile_rows = divide_up(kTileElements, longest);
    FloatRows::reserve(context_, longest);
    context_.pool.for_each(divide_up(rows, tile_rows), [&](int64_t tile, int worker) {
      const FloatRows results(context_, worker, length, longest);
      const FloatRows sources(context_, worker, row_length(source), longest);
      const auto read = [&](int64_t row) { return sources.read(source, row, 1); };
      for (int64_t row = tile * tile_rows; row < std::min(rows, (tile + 1) * tile_rows); ++row) {
        std::fill_n(results.target(result, row), length, start);
        compute(row, read, results.target(result, row));
        results.commit(result, row);
      }
    });
  }
};

}  // namespace

std::unique_ptr<kernel::PoolingKernels> make_pooling(const SharedContext& context) {
  return std::make_unique<Pooling>(context);
}

}  // namespace coppice::cpu
