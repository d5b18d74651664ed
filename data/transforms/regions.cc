#include "data/transforms/regions.h"

#include <algorithm>
#include <cmath>

namespace coppice::data {
namespace {

constexpr int kTries = 10;

struct Interval {
  double draw(Random& random) const { return least + (most - least) * random.uniform(); }

  double least;
  double most;
};

// Halves go to the even neighbour, as in Python.
int64_t rounded(double value) { return std::lrint(value); }

// `aspect` is width over height, and its logarithm is uniform.
ImageSize draw_size(ImageSize image, Interval share, Interval aspect, Random& random) {
  const double area = static_cast<double>(image.height * image.width) * share.draw(random);
  const double ratio =
      std::exp(Interval{std::log(aspect.least), std::log(aspect.most)}.draw(random));
  return {rounded(std::sqrt(area / ratio)), rounded(std::sqrt(area * ratio))};
}

Region place_at_random(ImageSize image, ImageSize part, Random& random) {
  const int64_t top = random.below(image.height - part.height + 1);
  return {top, random.below(image.width - part.width + 1), part.height, part.width};
}

}  // namespace

Region draw_resized_crop(ImageSize image, Random& random) {
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const ImageSize crop = draw_size(image, {0.08, 1}, {3.0 / 4, 4.0 / 3}, random);
    if (crop.height > 0 && crop.width > 0 && crop.height <= image.height &&
        crop.width <= image.width) {
      return place_at_random(image, crop, random);
    }
  }
  // A long, thin image gives the largest central part that is not too thin.
  const int64_t longest = rounded(static_cast<double>(std::min(image.height, image.width)) * 4 / 3);
  const int64_t height = std::min(image.height, longest);
  const int64_t width = std::min(image.width, longest);
  return {(image.height - height) / 2, (image.width - width) / 2, height, width};
}

Region draw_erasure(ImageSize image, Random& random) {
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const ImageSize part = draw_size(image, {0.02, 0.33}, {1 / 3.3, 1 / 0.3}, random);
    if (part.height < image.height && part.width < image.width) {
      return place_at_random(image, part, random);
    }
  }
  return {};
}

ImageSize with_shorter_side(ImageSize image, int64_t shorter_side) {
  const int64_t now = std::min(image.height, image.width);
  return {image.height * shorter_side / now, image.width * shorter_side / now};
}

Region centre_crop(ImageSize image, ImageSize crop) {
  return {rounded(static_cast<double>(image.height - crop.height) / 2),
          rounded(static_cast<double>(image.width - crop.width) / 2), crop.height, crop.width};
}

}  // namespace coppice::data
