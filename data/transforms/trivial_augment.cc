#include "data/transforms/trivial_augment.h"

#include <algorithm>
#include <cmath>

#include "data/transforms/colour.h"
#include "data/transforms/warp.h"

namespace coppice::data {

double magnitude_of(ImageOp op, int strength) {
  const auto up_to = [&](double most) { return most * strength / (kStrengths - 1); };
  switch (op) {
    case ImageOp::kIdentity:
    case ImageOp::kAutoContrast:
    case ImageOp::kEqualize: return 0;
    case ImageOp::kTranslateX:
    case ImageOp::kTranslateY: return up_to(32);
    case ImageOp::kRotate: return up_to(135);
    case ImageOp::kPosterize: return 8 - std::round(up_to(6));
    case ImageOp::kSolarize: return 255 - up_to(255);
    default: return up_to(0.99);
  }
}

Augmentation draw_trivial_augmentation(Random& random) {
  const auto op = static_cast<ImageOp>(random.below(kImageOps));
  const double magnitude = magnitude_of(op, static_cast<int>(random.below(kStrengths)));
  const bool has_direction = op >= ImageOp::kShearX && op <= ImageOp::kSharpness;
  return {op, has_direction && random.below(2) == 1 ? -magnitude : magnitude};
}

void augment(const Picture& picture, const Augmentation& augmentation, Interpolation interpolation,
             std::vector<uint8_t>& scratch) {
  const double magnitude = augmentation.magnitude;
  const auto whole = static_cast<int>(magnitude);
  const auto factor = static_cast<float>(1 + magnitude);
  const auto copy = [&] {
    const Picture before = picture_in(scratch, picture.size(), picture.channels);
    std::ranges::copy(picture.bytes(), before.pixels);
    return before.view();
  };
  const auto warp_by = [&](const Affine& map) { warp(copy(), map, interpolation, picture); };
  switch (augmentation.op) {
    case ImageOp::kIdentity: return;
    case ImageOp::kShearX: return warp_by({.xy = magnitude});
    case ImageOp::kShearY: return warp_by({.yx = magnitude});
    case ImageOp::kTranslateX: return shift(copy(), 0, -whole, picture);
    case ImageOp::kTranslateY: return shift(copy(), -whole, 0, picture);
    case ImageOp::kRotate: return warp_by(rotation(magnitude, picture.size()));
    case ImageOp::kBrightness: return adjust_brightness(picture, factor);
    case ImageOp::kColor: return adjust_saturation(picture, factor);
    case ImageOp::kContrast: return adjust_contrast(picture, factor);
    case ImageOp::kSharpness: return adjust_sharpness(picture, factor, scratch);
    case ImageOp::kPosterize: return posterize(picture, whole);
    case ImageOp::kSolarize: return solarize(picture, magnitude);
    case ImageOp::kAutoContrast: return autocontrast(picture);
    case ImageOp::kEqualize: return equalize(picture);
  }
}

}  // namespace coppice::data
