#pragma once

#include <cstdint>

#include "tensor/cpu/block_product.h"
#include "tensor/cpu/context.h"

// Matrix products, and the convolutions that amount to one, cut into tiles.
namespace coppice::cpu {

// The blocks of a batch of results [m, n]. k is never cut, so there are no partial sums.
class ProductTiling {
 public:
  struct Tile {
    int64_t matrix;
    Range rows;
    Range columns;
  };

  struct Limits {
    int64_t largest_side;
    int64_t enough_tiles;
  };
  // A Product sums each element in one order, whatever its block, so the threads may have a say.
  static Limits for_panels(const Context& context);
  // oneDNN's order may depend on the block.
  static constexpr Limits kForOnednn{.largest_side = 512, .enough_tiles = 4};

  ProductTiling(int64_t batch, int64_t m, int64_t n, int64_t k, Limits limits);

  int64_t tiles() const { return batch_ * down_ * across_; }
  // The first is the largest.
  Tile tile(int64_t index) const;

 private:
  int64_t batch_;
  int64_t m_;
  int64_t n_;
  int64_t height_;
  int64_t width_;
  int64_t down_;
  int64_t across_;
};

namespace by_product {

// 1 x 1, with no stride, padding or groups.
bool is_pointwise(const ConvLayer& layer);
void apply_pointwise(Context& context, const ConvLayer& layer, Direction direction);

bool suits_backward_weight(const ConvLayer& layer);
void backward_weight(Context& context, const ConvLayer& layer);

}  // namespace by_product
}  // namespace coppice::cpu
