#pragma once

#include <array>

#include "data/transforms/image_view.h"
#include "tensor/types/random.h"

// The policies that choose operations for each image at random, as torchvision has them.
namespace coppice::data {

enum class ImageOp {
  kIdentity,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
  kBrightness,
  kColor,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
  kInvert,
};
// Those that are drawn evenly. Only AutoAugment inverts.
inline constexpr int kImageOps = 14;

struct Augmentation {
  ImageOp op = ImageOp::kIdentity;
  double magnitude = 0;  // A slope, pixels, degrees, a change of factor, bits or a threshold.
};

enum class AugmentPolicy {
  kNone,
  kTrivialWide,  // Müller and Hutter (2021): one operation at any strength.
  kRandAugment,  // Cubuk et al. (2020): two operations at a given strength.
  // AutoAugment, by Cubuk et al. (2019): one of 25 pairs that were learnt on that data set.
  kImageNet,
  kCifar10,
  kSvhn,
};
// Of the first two. AutoAugment has 10.
inline constexpr int kStrengths = 31;

struct AugmentOptions {
  AugmentPolicy policy = AugmentPolicy::kNone;
  int strength = 9;  // RandAugment's.
};

// Half of the draws negate it, if it has a direction.
double magnitude_of(ImageOp op, int strength, AugmentPolicy policy, ImageSize size);
// To be applied in turn.
std::array<Augmentation, 2> draw_augmentations(const AugmentOptions& options, ImageSize size,
                                               Random& random);

void augment(const Picture& picture, const Augmentation& augmentation, Interpolation interpolation,
             std::vector<uint8_t>& scratch);

}  // namespace coppice::data
