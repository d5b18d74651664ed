#include "data/transforms/mix.h"

#include <algorithm>
#include <cmath>

#include "tensor/backend/backend.h"

namespace coppice::data {
namespace {

// The logarithm of a gamma variate, since for a small shape the variate itself underflows. It is
// Marsaglia and Tsang's method (2000) for shape + 1, times U^(1 / shape).
double draw_log_gamma(double shape, Random& random) {
  const auto log_uniform = [&] { return std::log(1.0 - random.uniform()); };
  const double d = shape + 2.0 / 3;
  while (true) {
    const double x = random.normal();
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && log_uniform() < x * x / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + log_uniform() / std::max(shape, 1e-100);
    }
  }
}

double draw_beta(double alpha, Random& random) {
  const double own = draw_log_gamma(alpha, random);
  return 1 / (1 + std::exp(draw_log_gamma(alpha, random) - own));
}

// Each row moves down by one, and the last comes first.
void roll_into(const Tensor& rows, const Tensor& result) {
  const int64_t count = rows.size(0);
  result.slice(0, 1, count).copy_from(rows.slice(0, 0, count - 1));
  result.select(0, 0).copy_from(rows.select(0, count - 1));
}

void scale(const Tensor& tensor, double factor) {
  tensor.runtime().launch(kernel::Unary{.op = kernel::UnaryOp::kScale,
                                        .alpha = static_cast<float>(factor),
                                        .input = tensor,
                                        .output = tensor});
}

void blend_rows(const Tensor& rows, double own_share) {
  const Tensor others = rows.empty_like(rows.dtype(), Purpose::kBatches);
  roll_into(rows, others);
  scale(others, 1 - own_share);
  scale(rows, own_share);
  rows.add_in_place(others);
}

// A view of a region of each image.
Tensor region_of(const Tensor& images, const Region& region) {
  return images.slice(-2, region.top, region.top + region.height)
      .slice(-1, region.left, region.left + region.width);
}

}  // namespace

Mix cutmix_at(ImageSize image, int64_t centre_y, int64_t centre_x, double own_share) {
  const double reach = std::sqrt(1 - own_share) / 2;
  const auto around = [&](int64_t centre, int64_t size) {
    const auto half = static_cast<int64_t>(reach * static_cast<double>(size));
    const int64_t first = std::max<int64_t>(centre - half, 0);
    return std::pair(first, std::min(centre + half, size) - first);
  };
  const auto [top, height] = around(centre_y, image.height);
  const auto [left, width] = around(centre_x, image.width);
  return {1 - static_cast<double>(height * width) / static_cast<double>(image.height * image.width),
          Region{top, left, height, width}};
}

Mix draw_mix(const MixOptions& options, ImageSize image, Random& random) {
  if (!options.is_on()) return {};
  if (options.cutmix_alpha == 0 || (options.mixup_alpha > 0 && random.below(2) == 0)) {
    return {draw_beta(options.mixup_alpha, random)};
  }
  const int64_t y = random.below(image.height);
  const int64_t x = random.below(image.width);
  return cutmix_at(image, y, x, draw_beta(options.cutmix_alpha, random));
}

void mix_rows(const Tensor& images, const Tensor& targets, const Mix& mix) {
  if (images.size(0) < 2 || mix.own_share == 1) return;
  blend_rows(targets, mix.own_share);
  if (!mix.patch) return blend_rows(images, mix.own_share);
  const Tensor patches = region_of(images, *mix.patch);
  // Sized for whole images: blocks of ever new sizes would fragment the allocator's cache.
  const Tensor spare = region_of(images.empty_like(images.dtype(), Purpose::kBatches), *mix.patch);
  roll_into(patches, spare);
  patches.copy_from(spare);
}

}  // namespace coppice::data
