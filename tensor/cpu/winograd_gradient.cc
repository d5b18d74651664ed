#include "tensor/cpu/partial_sums.h"
#include "tensor/cpu/winograd.h"
#include "tensor/cpu/winograd_spectra.h"

namespace coppice::cpu::winograd {
namespace {

// A tile's input channels, and its output channels. More would not stay in the cache, and fewer
// would transform the same pixels too often.
constexpr int64_t kPanelsPerSide = 8;
constexpr int64_t kEnoughTiles = 32;

// `v` is the inputs' spectra, and `z` those of the output's gradient. At each point their product,
// summed over the squares, is `du`: the gradient of the filters' spectra.
class WeightGradient {
 public:
  WeightGradient(Context& context, const ConvLayer& layer) : context_(context), layer_(layer) {}

  void run() {
    const int64_t across = divide_up(panels_of(layer_.input), inputs_.panels);
    const int64_t blocks = across * divide_up(panels_of(layer_.output), grads_.panels);
    const Range squares{0, squares_in(layer_.output)};
    const PartialSums partials(context_, std::min(squares.size() / depth_, kEnoughTiles / blocks),
                               layer_.weights());
    const int64_t floats = inputs_.floats() + grads_.floats() + filters_.floats();
    context_.for_each_with_scratch(
        partials.count() * blocks, floats, [&](int64_t tile, float* scratch) {
          const int64_t part = tile / blocks;
          Images grad_weight = layer_.weight;
          if (partials.count() > 1) grad_weight.data = partials[part];
          compute(squares.part(part, partials.count()),
                  piece(tile % across * inputs_.panels, inputs_.panels, panels_of(layer_.input)),
                  piece(tile % blocks / across * grads_.panels, grads_.panels,
                        panels_of(layer_.output)),
                  scratch, grad_weight);
        });
    if (partials.count() > 1) partials.add_into(static_cast<float*>(layer_.weight.data));
  }

 private:
  void compute(Range squares, Range in_panels, Range out_panels, float* scratch,
               const Images& grad_weight) const {
    const WinogradLoops& loops = *context_.loops.winograd;
    const Spectra v = inputs_.at(scratch);
    const Spectra z = grads_.at(v.data + inputs_.floats());
    const Spectra du = filters_.at(z.data + grads_.floats());
    const Range rows{out_panels.begin * kPanel, out_panels.end * kPanel};
    for (int64_t first = squares.begin; first < squares.end; first += depth_) {
      const Range numbers = piece(first, depth_, squares.end);
      const Range next = piece(numbers.end, depth_, squares.end);
      loops.from_inputs(layer_.input, squares_of(layer_.input, numbers, in_panels), zeros_, v);
      loops.from_output_grads(layer_.output, squares_of(layer_.output, numbers, out_panels), zeros_,
                              z);
      multiply(z, v, {in_panels.size(), rows.size()}, numbers.size(), du, first > squares.begin,
               {layer_.input, next, layer_.output, next});
    }
    loops.to_filter_grads(du, {rows, in_panels}, grad_weight);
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
  const ConvLayer& layer_;
  // The larger `du` is, the more squares it takes to repay a pass over it.
  int64_t depth_ = layer_.input.channels < 64 ? 32 : 64;
  Extent inputs_{std::min(kPanelsPerSide, panels_of(layer_.input)), depth_};
  Extent grads_{std::min(kPanelsPerSide, panels_of(layer_.output)), depth_};
  Extent filters_{inputs_.panels, grads_.panels* kPanel};
  const float* zeros_ = context_.zeros(kPanelsPerSide * kPanel);
};

}  // namespace

void backward_weight(Context& context, const ConvLayer& layer) {
  WeightGradient(context, layer).run();
}

}  // namespace coppice::cpu::winograd
