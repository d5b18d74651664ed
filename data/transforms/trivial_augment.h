#pragma once

#include "data/transforms/image_view.h"
#include "tensor/types/random.h"

// TrivialAugment's wide form (Müller and Hutter, 2021), as torchvision has it: each image gets one
// operation at one strength, and both are drawn evenly.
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
};
inline constexpr int kImageOps = 14;
inline constexpr int kStrengths = 31;

struct Augmentation {
  ImageOp op;
  double magnitude;  // A slope, pixels, degrees, a change of factor, bits or a threshold.
};

// `strength` is below kStrengths. Half of the draws negate the magnitude, if it has a direction.
double magnitude_of(ImageOp op, int strength);
Augmentation draw_trivial_augmentation(Random& random);

void augment(const Picture& picture, const Augmentation& augmentation, Interpolation interpolation,
             std::vector<uint8_t>& scratch);

}  // namespace coppice::data
