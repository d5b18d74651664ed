#include "tensor/cpu/partial_sums.h"
#include "tensor/cpu/winograd.h"
#include "tensor/cpu/winograd_spectra.h"

namespace coppice::cpu::winograd {
namespace {

constexpr int64_t kFiltersPerBlock = 32;

// `v` is the inputs' spectra, and `z` those of the output's gradient. At each point their product,
// summed over the squares, is `du`: the gradient of the filters' spectra.
class WeightGradient {
 public:
  WeightGradient(Context& context, const ConvLayer& layer) : context_(context), layer_(layer) {}

  void run() { squares_ < layer_.input.channels ? by_channels() : by_squares(); }

 private:
  void by_squares() {
    // The larger `du` is, the more squares it takes to repay a pass over it.
    const int64_t most = layer_.input.channels < 64 ? 32 : 64;
    const Extent inputs{in_panels_, most};
    const Extent grads{out_panels_, most};
    const Extent filters{in_panels_, layer_.output.channels};
    const PartialSums partials(context_, squares_ / most / 2, layer_.weights());
    context_.for_each_with_scratch(
        partials.count(), inputs.floats() + grads.floats() + filters.floats(),
        [&](int64_t part, float* scratch) {
          const Spectra v = inputs.at(scratch);
          const Spectra z = grads.at(v.data + inputs.floats());
          const Spectra du = filters.at(z.data + grads.floats());
          const Range own = Range{0, squares_}.part(part, partials.count());
          for (int64_t first = own.begin; first < own.end; first += most) {
            const Range numbers = piece(first, most, own.end);
            const Range next = piece(numbers.end, most, squares_);
            transform_inputs(numbers, {0, in_panels_}, v);
            transform_grads(numbers, z);
            multiply(z, v, filters, numbers.size(), du, first > own.begin,
                     {layer_.input, next, layer_.output, next});
          }
          Images partial = layer_.weight;
          partial.data = partials[part];
          loops_.to_filter_grads(du, {{0, layer_.output.channels}, {0, in_panels_}}, partial);
        });
    partials.add_into(static_cast<float*>(layer_.weight.data));
  }

  void by_channels() {
    const Extent grads{out_panels_, squares_};
    const Spectra z = grads.at(context_.operand_scratch.get<float>(grads.floats()));
    context_.for_each_range(squares_, kSquaresPerTransform, [&](int64_t begin, int64_t end) {
      transform_grads({begin, end}, from(z, 0, begin));
    });
    const Extent inputs{kPanelsPerTile, squares_};
    const Extent filters{kPanelsPerTile, kFiltersPerBlock};
    context_.for_each_with_scratch(
        divide_up(in_panels_, kPanelsPerTile), inputs.floats() + filters.floats(),
        [&](int64_t tile, float* scratch) {
          const Range panels = piece(tile * kPanelsPerTile, kPanelsPerTile, in_panels_);
          const Spectra v = inputs.at(scratch);
          const Spectra du = filters.at(scratch + inputs.floats());
          transform_inputs({0, squares_}, panels, v);
          for (int64_t first = 0; first < layer_.output.channels; first += kFiltersPerBlock) {
            const Range rows = piece(first, kFiltersPerBlock, layer_.output.channels);
            multiply(from(z, first / kPanel, 0), v, {panels.size(), rows.size()}, squares_, du,
                     false, {});
            loops_.to_filter_grads(du, {rows, panels}, layer_.weight);
          }
        });
  }

  void transform_inputs(Range numbers, Range panels, const Spectra& v) const {
    loops_.from_inputs(layer_.input, squares_of(layer_.input, numbers, panels), zeros_, v);
  }

  void transform_grads(Range numbers, const Spectra& z) const {
    loops_.from_output_grads(layer_.output, squares_of(layer_.output, numbers, {0, out_panels_}),
                             zeros_, z);
  }

  void multiply(const Spectra& z, const Spectra& v, Extent result, int64_t depth, const Spectra& du,
                bool accumulates, NextPixels next) const {
    next.spread_over(kPoints * result.panels * result.rows / kPanel);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < result.panels; ++panel) {
        for (int64_t row = 0; row < result.rows; row += kPanel) {
          next.step();
          context_.loops.panels->multiply_transposed(
              place(z, point, row / kPanel), place(v, point, panel), depth,
              {place(du, point, panel, row), kPanel, accumulates});
        }
      }
    }
  }

  Context& context_;
  const WinogradLoops& loops_ = *context_.loops.winograd;
  const ConvLayer& layer_;
  int64_t squares_ = squares_in(layer_.output);
  int64_t in_panels_ = panels_of(layer_.input);
  int64_t out_panels_ = panels_of(layer_.output);
  const float* zeros_ = context_.zeros(std::max(layer_.input.channels, layer_.output.channels));
};

}  // namespace

void backward_weight(Context& context, const ConvLayer& layer) {
  WeightGradient(context, layer).run();
}

}  // namespace coppice::cpu::winograd
