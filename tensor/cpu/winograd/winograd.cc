#include "tensor/cpu/winograd/winograd.h"

#include <array>
#include <cstdint>
#include <optional>

#include "tensor/cpu/gemm/gemm.h"
#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/kernels/conv_algorithm.h"
#include "tensor/cpu/winograd/loops.h"

namespace coppice::cpu::winograd {
namespace {

// The shape of a buffer of transformed values.
struct Extent {
  // An odd number of lines for each point, or all 36 would compete for one set of the cache.
  int64_t point_stride() const { return (panels * rows | 1) * kPanel; }
  int64_t floats() const { return kPoints * point_stride(); }
  Transformed at(float* data) const { return {data, point_stride(), rows * kPanel}; }

  int64_t panels;
  int64_t rows;
};

float* place(const Transformed& transformed, int64_t point, int64_t panel, int64_t row = 0) {
  return transformed.data + point * transformed.point_stride + panel * transformed.panel_stride +
         row * kPanel;
}

Transformed from(const Transformed& transformed, int64_t panel, int64_t row) {
  return {place(transformed, 0, panel, row), transformed.point_stride, transformed.panel_stride};
}

int64_t panels_of(const Images& images) { return divide_up(images.channels, kPanel); }

bool is_half_empty(int64_t panel, const Images& images) {
  return images.channels - panel * kPanel <= kHalfPanel;
}

Squares squares_of(const Images& images, Range numbers, Range panels) {
  return {divide_up(images.height, kSquareSide), divide_up(images.width, kSquareSide), numbers,
          panels};
}

// The piece that starts at `first`.
Range piece(int64_t first, int64_t most, int64_t end) {
  return {first, std::min(end, first + most)};
}

void look_at_squares(Lookahead& ahead, const Images& images, Range numbers) {
  if (numbers.size() == 0) return;
  const Squares squares = squares_of(images, numbers, {});
  const Range bands{numbers.begin / squares.across, divide_up(numbers.end, squares.across)};
  look_at_bands(ahead, images, bands, squares.down, kSquareSide);
}

// With fewer, transforming the filters costs more than the products save.
constexpr int64_t kLeastSquares = 8;
// With 4, one output in 7,000 has more error than a plain sum is allowed.
constexpr int64_t kLeastChannels = 8;
// Sizes of pieces, chosen so that a tile's transforms stay in a core's L2 cache.
constexpr int64_t kPanelsPerTile = 2;
constexpr int64_t kSquaresPerTransform = 8;
constexpr int64_t kSquaresPerBlock = 24;
constexpr int64_t kChannelsPerBlock = 64;

constexpr int64_t kLeastChannelsForCorners = 64;

// As in the paper, `u` is the filters' transforms, `v` the inputs', and `m` their product.
// Whichever of `u` and `v` is smaller is made whole, and the other in pieces.
class ApplyFilters {
 public:
  ApplyFilters(Context& context, const ConvLayer& layer, Direction direction)
      : context_(context),
        source_(layer.source(direction)),
        weight_(layer.weight),
        target_(layer.target(direction)),
        from_filters_(direction == Direction::kForward ? loops_.from_filters
                                                       : loops_.from_filters_for_backward) {}

  void run() { squares_ < target_.channels ? by_channels() : by_squares(); }

  const Images& target() const { return target_; }

  Transformed transform_all_filters() const {
    const Extent filters{out_panels_, source_.channels};
    const Transformed u = filters.at(context_.operand_scratch.get<float>(filters.floats()));
    context_.pool.for_each(out_panels_, [&](int64_t panel, int) {
      from_filters_(weight_, {{0, source_.channels}, {panel, panel + 1}}, from(u, panel, 0));
    });
    return u;
  }

  // Writes the squares of the target whose transformed inputs `v` holds.
  void finish(const Transformed& v, const Transformed& u, Range numbers, const Transformed& m,
              Lookahead& ahead) const {
    ahead.spread_over(kPoints * out_panels_ * numbers.size());
    multiply(v, u, {0, out_panels_}, numbers.size(), source_.channels, m, false, ahead);
    loops_.to_outputs(m, squares_of(target_, numbers, {0, out_panels_}), target_);
  }

 private:
  void by_squares() {
    const Transformed u = transform_all_filters();
    const Extent inputs{in_panels_, kSquaresPerBlock};
    const Extent outputs{out_panels_, kSquaresPerBlock};
    const Range blocks{0, divide_up(squares_, kSquaresPerBlock)};
    const int64_t tiles = std::min(blocks.size(), kMostRunsOfTiles);
    context_.for_each_with_scratch(
        tiles, inputs.floats() + outputs.floats(), [&](int64_t tile, float* scratch) {
          const Transformed v = inputs.at(scratch);
          const Transformed m = outputs.at(scratch + inputs.floats());
          const Range own = blocks.part(tile, tiles);
          for (int64_t block = own.begin; block < own.end; ++block) {
            const Range numbers = piece(block * kSquaresPerBlock, kSquaresPerBlock, squares_);
            transform_inputs(numbers, v);
            Lookahead ahead;
            look_at_squares(ahead, target_, numbers);
            look_at_squares(ahead, source_, piece(numbers.end, kSquaresPerBlock, squares_));
            finish(v, u, numbers, m, ahead);
          }
        });
  }

  void by_channels() {
    const Extent inputs{in_panels_, squares_};
    const Transformed v = inputs.at(context_.operand_scratch.get<float>(inputs.floats()));
    context_.for_each_range(squares_, kSquaresPerTransform, [&](int64_t begin, int64_t end) {
      transform_inputs({begin, end}, from(v, 0, begin));
    });
    const Extent filters{kPanelsPerTile, kChannelsPerBlock};
    const Extent outputs{kPanelsPerTile, squares_};
    context_.for_each_with_scratch(
        divide_up(out_panels_, kPanelsPerTile), filters.floats() + outputs.floats(),
        [&](int64_t tile, float* scratch) {
          const Range panels = piece(tile * kPanelsPerTile, kPanelsPerTile, out_panels_);
          const Transformed u = filters.at(scratch);
          const Transformed m = outputs.at(scratch + filters.floats());
          for (int64_t first = 0; first < source_.channels; first += kChannelsPerBlock) {
            const Range rows = piece(first, kChannelsPerBlock, source_.channels);
            from_filters_(weight_, {rows, panels}, u);
            Lookahead nothing;
            multiply(from(v, first / kPanel, 0), u, panels, squares_, rows.size(), m, first > 0,
                     nothing);
          }
          loops_.to_outputs(m, squares_of(target_, {0, squares_}, panels), target_);
        });
  }

  void transform_inputs(Range numbers, const Transformed& v) const {
    loops_.from_inputs(source_, squares_of(source_, numbers, {0, in_panels_}), v);
  }

  // `u` and `m` hold only `panels`.
  void multiply(const Transformed& v, const Transformed& u, Range panels, int64_t squares,
                int64_t depth, const Transformed& m, bool accumulates, Lookahead& ahead) const {
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < panels.size(); ++panel) {
        context_.loops.gemm->multiply({place(v, point, 0), kPanel, v.panel_stride},
                                      place(u, point, panel), squares, depth,
                                      {place(m, point, panel), kPanel, accumulates,
                                       is_half_empty(panels.begin + panel, target_)},
                                      ahead);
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
};

// A row for each image, of its channels at one pixel.
Matrix at_pixel(const Images& images, int64_t row, int64_t column) {
  const Matrix all{images.data, images.is_bf16, images.height * images.width * images.channels};
  const int64_t first = (row * images.width + column) * images.channels;
  return {all.stored({0, 0}, {first, first}).data, all.is_bf16, all.pitch, false, images.norm};
}

// Computes each image's four corner pixels again, as plain sums.
//
// A corner has four of the nine taps, but Winograd's transform gives it the rounding errors of all
// nine. With few channels to average over, that can pass the error allowed for so short a sum.
void redo_corners(Context& context, const ConvLayer& layer, Direction direction) {
  const GemmLoops& loops = *context.loops.gemm;
  const Images& source = layer.source(direction);
  const Images& target = layer.target(direction);
  if (source.channels >= kLeastChannelsForCorners) return;
  const bool is_forward = direction == Direction::kForward;
  const int64_t most_images = std::min<int64_t>(source.count, 32);
  const int64_t inputs = panels_of(source) * kPanel;
  const int64_t outputs = panels_of(target) * kPanel;
  const int64_t weights = source.channels * outputs;
  const int64_t floats = most_images * (inputs + outputs) + weights;
  const int64_t tiles = 4 * divide_up(source.count, most_images);
  context.for_each_with_scratch(tiles, floats, [&](int64_t tile, float* pixels) {
    const int64_t corner = tile % 4;
    const Range images = piece(tile / 4 * most_images, most_images, source.count);
    float* const filter = pixels + images.size() * inputs;
    float* const sums = filter + weights;
    const int64_t row = corner / 2 * (target.height - 1);
    const int64_t column = corner % 2 * (target.width - 1);
    Lookahead nothing;
    for (int tap = 0; tap < 4; ++tap) {
      const int64_t down = row == 0 ? tap / 2 : -(tap / 2);
      const int64_t right = column == 0 ? tap % 2 : -(tap % 2);
      const int64_t turn = is_forward ? 1 : -1;
      loops.pack(at_pixel(source, row + down, column + right).stored(images, {0, source.channels}),
                 pixels, images.size() * kPanel);
      (is_forward ? loops.pack_transposed : loops.pack)(
          at_pixel(layer.weight, 1 + turn * down, 1 + turn * right)
              .stored({0, layer.weight.count}, {0, layer.weight.channels}),
          filter, source.channels * kPanel);
      for (int64_t first = 0; first < target.channels; first += kPanel) {
        loops.multiply({pixels, kPanel, images.size() * kPanel}, filter + first * source.channels,
                       images.size(), source.channels, {sums + first, outputs, tap > 0}, nothing);
      }
    }
    at_pixel(target, row, column).write(context.loops, images, {0, target.channels}, sums, outputs);
  });
}

// A tile's input channels, and its output channels. More would not stay in the cache, and fewer
// would transform the same pixels too often.
constexpr int64_t kPanelsPerSide = 8;
constexpr int64_t kFewParts = 16;
// With more, the filters and their gradient do not fit in the L2 cache together.
constexpr int64_t kMostJoinedChannels = 32;

// The weight's gradient, and with it the input's if that is given.
//
// `v` is the transforms of the output's gradient, the same as the input's gradient needs, and `z`
// those of the input. At each point their product, summed over the squares, is `du`: the gradient
// of the turned filters' transforms.
class Gradients {
 public:
  // The input's gradient needs every channel of `v` in one tile.
  static bool can_join(const ConvLayer& layer) {
    return std::max(layer.input.channels, layer.output.channels) <= kMostJoinedChannels;
  }

  Gradients(Context& context, const ConvLayer& layer, const ConvLayer* for_input = nullptr)
      : context_(context), layer_(layer) {
    if (for_input != nullptr) input_gradient_.emplace(context, *for_input, Direction::kBackward);
  }

  void run() {
    if (input_gradient_) u_ = input_gradient_->transform_all_filters();
    const int64_t across = divide_up(panels_of(layer_.input), inputs_.panels);
    const int64_t blocks = across * divide_up(panels_of(layer_.output), grads_.panels);
    const Range squares{0, squares_in(layer_.output)};
    // Each part ends in a pass over `du`, so past a few, each must have four blocks of squares.
    const int64_t steps = squares.size() / depth_;
    const int64_t parts = std::max(std::min({steps, kFewParts, 2 * kFewParts / blocks}),
                                   std::min(steps / 4, kMostRunsOfTiles / blocks));
    const PartialSums partials(context_, parts, layer_.weights());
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
    const Transformed z = inputs_.at(scratch);
    const Transformed v = grads_.at(z.data + inputs_.floats());
    const Transformed du = filters_.at(v.data + grads_.floats());
    const Range rows =
        piece(out_panels.begin * kPanel, out_panels.size() * kPanel, layer_.output.channels);
    for (int64_t first = squares.begin; first < squares.end; first += depth_) {
      const Range numbers = piece(first, depth_, squares.end);
      // Past this part's end, they are of the part that this thread will most likely take next.
      const Range next = piece(numbers.end, depth_, squares_in(layer_.output));
      loops.from_squares(layer_.input, squares_of(layer_.input, numbers, in_panels), z);
      loops.from_inputs(layer_.output, squares_of(layer_.output, numbers, out_panels), v);
      // With two products, the first fetches what the second writes.
      std::array<Lookahead, 2> ahead;
      if (input_gradient_) look_at_squares(ahead[0], input_gradient_->target(), numbers);
      look_at_squares(ahead[0], layer_.input, next);
      look_at_squares(ahead[input_gradient_ ? 1 : 0], layer_.output, next);
      multiply(v, z, in_panels, out_panels, numbers.size(), du, first > squares.begin, ahead[0]);
      if (input_gradient_) input_gradient_->finish(v, u_, numbers, z, ahead[1]);
    }
    loops.to_filter_grads(du, {rows, in_panels}, grad_weight);
  }

  void multiply(const Transformed& v, const Transformed& z, Range in_panels, Range out_panels,
                int64_t depth, const Transformed& du, bool accumulates, Lookahead& ahead) const {
    ahead.spread_over(kPoints * in_panels.size() * out_panels.size() * kPanel);
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t in = 0; in < in_panels.size(); ++in) {
        for (int64_t out = 0; out < out_panels.size(); ++out) {
          context_.loops.gemm->multiply_transposed(
              place(v, point, out), place(z, point, in), depth,
              {place(du, point, in, out * kPanel), kPanel, accumulates,
               is_half_empty(in_panels.begin + in, layer_.input),
               is_half_empty(out_panels.begin + out, layer_.output)},
              ahead);
        }
      }
    }
  }

  Context& context_;
  const ConvLayer& layer_;
  std::optional<ApplyFilters> input_gradient_;
  Transformed u_{};
  // The larger `du` is, the more squares it takes to repay a pass over it.
  int64_t depth_ = layer_.input.channels < 64 ? kSquaresPerBlock : 64;
  Extent inputs_{std::min(kPanelsPerSide, panels_of(layer_.input)), depth_};
  Extent grads_{std::min(kPanelsPerSide, panels_of(layer_.output)), depth_};
  Extent filters_{inputs_.panels, grads_.panels* kPanel};
};

class Convolution final : public ConvAlgorithm {
 public:
  using ConvAlgorithm::ConvAlgorithm;

  bool suits(const ConvCall& call) override { return winograd::suits(call.layer); }

  // The input's gradient is the forward pass with the filters turned by half a turn.
  void run(const ConvCall& call) override {
    if (call.pass == Pass::kBackwardWeight) return Gradients(context_, call.layer).run();
    ApplyFilters(context_, call.layer, call.direction()).run();
    redo_corners(context_, call.layer, call.direction());
  }

  bool applies_norms(const ConvCall&) const override { return true; }
  bool joins_gradients(const ConvCall& call) const override {
    return Gradients::can_join(call.layer);
  }

  void run_backward(const ConvLayer& for_input, const ConvLayer& for_weight) override {
    Gradients(context_, for_weight, &for_input).run();
    redo_corners(context_, for_input, Direction::kBackward);
  }
};

}  // namespace

int64_t squares_in(const Images& images) {
  return images.count * divide_up(images.height, kSquareSide) *
         divide_up(images.width, kSquareSide);
}

bool suits(const ConvLayer& layer) {
  const auto is_wide_enough = [](const Images& images) {
    return images.channels % 4 == 0 && images.channels >= kLeastChannels;
  };
  const auto& [stride, padding, dilation, groups] = layer.geometry;
  return layer.weight.height == 3 && layer.weight.width == 3 && groups == 1 && stride == kOnes &&
         dilation == kOnes && padding == kOnes && is_wide_enough(layer.input) &&
         is_wide_enough(layer.output) && layer.output.height >= kSquareSide &&
         layer.output.width >= kSquareSide && squares_in(layer.output) >= kLeastSquares;
}

std::unique_ptr<ConvAlgorithm> make_convolution(Context& context) {
  return std::make_unique<Convolution>(context);
}

}  // namespace coppice::cpu::winograd
