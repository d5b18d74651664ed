#include "tensor/cpu/winograd_corners.h"

#include "tensor/cpu/block_product.h"

namespace coppice::cpu::winograd {
namespace {

// A row for each image, of its channels at one pixel.
Matrix at_pixel(const Images& images, int64_t row, int64_t column) {
  const Matrix all{images.data, images.is_bf16, images.height * images.width * images.channels};
  const int64_t first = (row * images.width + column) * images.channels;
  return {all.stored({0, 0}, {first, first}).data, all.is_bf16, all.pitch};
}

}  // namespace

void redo_corners(Context& context, const ConvLayer& layer, Direction direction) {
  const PanelLoops& loops = *context.loops.panels;
  const Images& source = layer.source(direction);
  const Images& target = layer.target(direction);
  const bool is_forward = direction == Direction::kForward;
  const Range images{0, source.count};
  const int64_t weights = source.channels * target.channels;
  const int64_t floats = images.size() * (source.channels + target.channels) + weights;
  context.for_each_with_scratch(4, floats, [&](int64_t corner, float* pixels) {
    float* const filter = pixels + images.size() * source.channels;
    float* const sums = filter + weights;
    const int64_t row = corner / 2 * (target.height - 1);
    const int64_t column = corner % 2 * (target.width - 1);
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
                       images.size(), source.channels, {sums + first, target.channels, tap > 0});
      }
    }
    at_pixel(target, row, column)
        .write(context.loops, images, {0, target.channels}, sums, target.channels);
  });
}

}  // namespace coppice::cpu::winograd
