#include "tensor/cpu/winograd.h"

#include "tensor/cpu/winograd_corners.h"
#include "tensor/cpu/winograd_spectra.h"

namespace coppice::cpu::winograd {
namespace {

// With fewer, transforming the filters costs more than the products save.
constexpr int64_t kLeastSquares = 8;
// Sizes of pieces, chosen so that a tile's spectra stay in a core's L2 cache.
constexpr int64_t kPanelsPerTile = 2;
constexpr int64_t kSquaresPerTransform = 8;
constexpr int64_t kSquaresPerBlock = 24;
constexpr int64_t kChannelsPerBlock = 64;

constexpr int64_t kLeastChannelsForCorners = 64;

// As in the paper, `u` is the filters' spectra, `v` the inputs', and `m` their product. Whichever
// of `u` and `v` is smaller is made whole, and the other in pieces.
class Filtering {
 public:
  Filtering(Context& context, const ConvLayer& layer, Direction direction)
      : context_(context),
        source_(layer.source(direction)),
        weight_(layer.weight),
        target_(layer.target(direction)),
        from_filters_(direction == Direction::kForward ? loops_.from_filters
                                                       : loops_.from_filters_for_backward) {}

  void run() { squares_ < target_.channels ? by_channels() : by_squares(); }

 private:
  void by_squares() {
    const Extent filters{out_panels_, source_.channels};
    const Spectra u = filters.at(context_.operand_scratch.get<float>(filters.floats()));
    context_.pool.for_each(out_panels_, [&](int64_t panel, int) {
      from_filters_(weight_, {{0, source_.channels}, {panel, panel + 1}}, from(u, panel, 0));
    });
    const Extent inputs{in_panels_, kSquaresPerBlock};
    const Extent outputs{out_panels_, kSquaresPerBlock};
    const Range blocks{0, divide_up(squares_, kSquaresPerBlock)};
    const int64_t tiles = std::min(blocks.size(), kMostRunsOfTiles);
    context_.for_each_with_scratch(
        tiles, inputs.floats() + outputs.floats(), [&](int64_t tile, float* scratch) {
          const Spectra v = inputs.at(scratch);
          const Spectra m = outputs.at(scratch + inputs.floats());
          const Range own = blocks.part(tile, tiles);
          for (int64_t block = own.begin; block < own.end; ++block) {
            const Range numbers = piece(block * kSquaresPerBlock, kSquaresPerBlock, squares_);
            transform_inputs(numbers, v);
            multiply(v, u, {out_panels_, numbers.size()}, source_.channels, m, false,
                     {target_, numbers, source_, piece(numbers.end, kSquaresPerBlock, squares_)});
            loops_.to_outputs(m, squares_of(target_, numbers, {0, out_panels_}), target_);
          }
        });
  }

  void by_channels() {
    const Extent inputs{in_panels_, squares_};
    const Spectra v = inputs.at(context_.operand_scratch.get<float>(inputs.floats()));
    context_.for_each_range(squares_, kSquaresPerTransform, [&](int64_t begin, int64_t end) {
      transform_inputs({begin, end}, from(v, 0, begin));
    });
    const Extent filters{kPanelsPerTile, kChannelsPerBlock};
    const Extent outputs{kPanelsPerTile, squares_};
    context_.for_each_with_scratch(
        divide_up(out_panels_, kPanelsPerTile), filters.floats() + outputs.floats(),
        [&](int64_t tile, float* scratch) {
          const Range panels = piece(tile * kPanelsPerTile, kPanelsPerTile, out_panels_);
          const Spectra u = filters.at(scratch);
          const Spectra m = outputs.at(scratch + filters.floats());
          for (int64_t first = 0; first < source_.channels; first += kChannelsPerBlock) {
            const Range rows = piece(first, kChannelsPerBlock, source_.channels);
            from_filters_(weight_, {rows, panels}, u);
            multiply(from(v, first / kPanel, 0), u, {panels.size(), squares_}, rows.size(), m,
                     first > 0, {});
          }
          loops_.to_outputs(m, squares_of(target_, {0, squares_}, panels), target_);
        });
  }

  void transform_inputs(Range numbers, const Spectra& v) const {
    loops_.from_inputs(source_, squares_of(source_, numbers, {0, in_panels_}), zeros_, v);
  }

  void multiply(const Spectra& v, const Spectra& u, Extent result, int64_t depth, const Spectra& m,
                bool accumulates, NextPixels next) const {
    next.spread_over(kPoints * result.panels);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < result.panels; ++panel) {
        next.step();
        context_.loops.panels->multiply({place(v, point, 0), kPanel, v.panel_stride},
                                        place(u, point, panel), result.rows, depth,
                                        {place(m, point, panel), kPanel, accumulates});
      }
    }
  }

  Context& context_;
  const WinogradLoops& loops_ = *context_.loops.winograd;
  const Images& source_;
  const Images& weight_;
  const Images& target_;
  decltype(WinogradLoops::from_filters) from_filters_;
  int64_t squares_ = squares_in(target_);
  int64_t in_panels_ = panels_of(source_);
  int64_t out_panels_ = panels_of(target_);
  const float* zeros_ = context_.zeros(source_.channels);
};

}  // namespace

int64_t squares_in(const Images& images) {
  return images.count * divide_up(images.height, kSquareSide) *
         divide_up(images.width, kSquareSide);
}

bool suits(const ConvLayer& layer) {
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  return layer.weight.height == 3 && layer.weight.width == 3 && groups == 1 && stride == kOnes &&
         dilation == kOnes && padding == kOnes && layer.input.channels % kPanel == 0 &&
         layer.output.channels % kPanel == 0 && layer.output.height >= kSquareSide &&
         layer.output.width >= kSquareSide && squares_in(layer.output) >= kLeastSquares;
}

void apply_weights(Context& context, const ConvLayer& layer, Direction direction) {
  Filtering(context, layer, direction).run();
  if (layer.source(direction).channels < kLeastChannelsForCorners)
    redo_corners(context, layer, direction);
}

}  // namespace coppice::cpu::winograd
