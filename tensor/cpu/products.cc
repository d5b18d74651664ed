#include "tensor/cpu/products.h"

#include "tensor/cpu/partial_sums.h"

namespace coppice::cpu {
namespace {

constexpr int64_t kLeastPixelsPerPart = 512;

Matrix matrix_of(const Images& images, int64_t pitch, bool is_transposed = false) {
  return {images.data, images.is_bf16, pitch, is_transposed};
}

}  // namespace

// Large blocks repack their operands less often; small ones spread over more threads.
ProductTiling::ProductTiling(int64_t batch, int64_t m, int64_t n, int64_t k, Limits limits)
    : batch_(batch), m_(m), n_(n), height_(m), width_(n) {
  constexpr int64_t kSmallestSide = 64;
  constexpr int64_t kLeastMultiplications = int64_t{1} << 21;
  while (true) {
    down_ = divide_up(m, height_);
    across_ = divide_up(n, width_);
    int64_t& side = height_ > width_ ? height_ : width_;
    const bool wants_threads = tiles() < limits.enough_tiles && side >= 2 * kSmallestSide &&
                               height_ * width_ * k >= 2 * kLeastMultiplications;
    if (side <= limits.largest_side && !wants_threads) return;
    side = divide_up(side, 2 * kPanel) * kPanel;
  }
}

ProductTiling::Limits ProductTiling::for_panels(const Context& context) {
  return {.largest_side = 1024, .enough_tiles = 2 * std::ssize(context.worker_scratch)};
}

ProductTiling::Tile ProductTiling::tile(int64_t index) const {
  const int64_t row = index / across_ % down_ * height_;
  const int64_t column = index % across_ * width_;
  return {index / across_ / down_,
          {row, std::min(m_, row + height_)},
          {column, std::min(n_, column + width_)}};
}

namespace by_product {

bool is_pointwise(const ConvLayer& layer) {
  return layer.weight.height * layer.weight.width == 1 && layer.geometry.stride == kOnes &&
         layer.geometry.padding == std::array<int64_t, 2>{} && layer.geometry.groups == 1;
}

void apply_pointwise(Context& context, const ConvLayer& layer, Direction direction) {
  const Images& source = layer.source(direction);
  const Images& target = layer.target(direction);
  const Product product{
      matrix_of(source, source.channels),
      matrix_of(layer.weight, layer.input.channels, direction == Direction::kForward),
      matrix_of(target, target.channels)};
  const ProductTiling tiling(1, layer.output_pixels(), target.channels, source.channels,
                             ProductTiling::for_panels(context));
  const int64_t floats =
      product.scratch_floats(tiling.tile(0).rows.size(), tiling.tile(0).columns.size());
  context.for_each_with_scratch(tiling.tiles(), floats, [&](int64_t index, float* scratch) {
    const ProductTiling::Tile tile = tiling.tile(index);
    product.compute(context.loops, tile.rows, tile.columns, {0, source.channels}, scratch);
  });
}

bool suits_backward_weight(const ConvLayer& layer) {
  // With fewer outputs, unfolding the input costs more than it gains.
  constexpr int64_t kLeastOutputs = 64;
  return layer.geometry.groups == 1 && layer.geometry.dilation == kOnes &&
         layer.output.channels >= kLeastOutputs;
}

void backward_weight(Context& context, const ConvLayer& layer) {
  const int64_t outputs = layer.output.channels;
  const int64_t filter = layer.weights() / outputs;
  const Range pixels{0, layer.output_pixels()};
  // Small weights give too few blocks for the threads, so the pixels are cut as well.
  const int64_t activations = pixels.size() * (outputs + filter);
  const PartialSums partials(
      context, std::min(pixels.size() / kLeastPixelsPerPart, activations / layer.weights() / 8),
      layer.weights());
  const ProductTiling tiling(partials.count(), outputs, filter, pixels.size() / partials.count(),
                             ProductTiling::for_panels(context));
  const Product whole{matrix_of(layer.output, outputs, true), matrix_of(layer.input, filter),
                      matrix_of(layer.weight, filter), is_pointwise(layer) ? nullptr : &layer};
  const int64_t floats =
      whole.scratch_floats(tiling.tile(0).rows.size(), tiling.tile(0).columns.size());
  context.for_each_with_scratch(tiling.tiles(), floats, [&](int64_t index, float* scratch) {
    const ProductTiling::Tile tile = tiling.tile(index);
    Product part = whole;
    if (partials.count() > 1) part.c.data = partials[tile.matrix];
    part.compute(context.loops, tile.rows, tile.columns, pixels.part(tile.matrix, partials.count()),
                 scratch);
  });
  if (partials.count() > 1) partials.add_into(static_cast<float*>(layer.weight.data));
}

}  // namespace by_product
}  // namespace coppice::cpu
