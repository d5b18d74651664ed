#include "data/transforms/auto_augment.h"

#include <algorithm>
#include <cmath>

#include "data/transforms/colour.h"
#include "data/transforms/warp.h"

namespace coppice::data {
namespace {

using enum ImageOp;

struct Step {
  ImageOp op;
  double probability;
  int strength = 0;
};

constexpr int kPairs = 25;
constexpr int kLearntStrengths = 10;

constexpr Step kImageNetPairs[kPairs][2] = {
    {{kPosterize, 0.4, 8}, {kRotate, 0.6, 9}}, {{kSolarize, 0.6, 5}, {kAutoContrast, 0.6}},
    {{kEqualize, 0.8}, {kEqualize, 0.6}},      {{kPosterize, 0.6, 7}, {kPosterize, 0.6, 6}},
    {{kEqualize, 0.4}, {kSolarize, 0.2, 4}},   {{kEqualize, 0.4}, {kRotate, 0.8, 8}},
    {{kSolarize, 0.6, 3}, {kEqualize, 0.6}},   {{kPosterize, 0.8, 5}, {kEqualize, 1}},
    {{kRotate, 0.2, 3}, {kSolarize, 0.6, 8}},  {{kEqualize, 0.6}, {kPosterize, 0.4, 6}},
    {{kRotate, 0.8, 8}, {kColor, 0.4, 0}},     {{kRotate, 0.4, 9}, {kEqualize, 0.6}},
    {{kEqualize, 0}, {kEqualize, 0.8}},        {{kInvert, 0.6}, {kEqualize, 1}},
    {{kColor, 0.6, 4}, {kContrast, 1, 8}},     {{kRotate, 0.8, 8}, {kColor, 1, 2}},
    {{kColor, 0.8, 8}, {kSolarize, 0.8, 7}},   {{kSharpness, 0.4, 7}, {kInvert, 0.6}},
    {{kShearX, 0.6, 5}, {kEqualize, 1}},       {{kColor, 0.4, 0}, {kEqualize, 0.6}},
    {{kEqualize, 0.4}, {kSolarize, 0.2, 4}},   {{kSolarize, 0.6, 5}, {kAutoContrast, 0.6}},
    {{kInvert, 0.6}, {kEqualize, 1}},          {{kColor, 0.6, 4}, {kContrast, 1, 8}},
    {{kEqualize, 0.8}, {kEqualize, 0.6}},
};
constexpr Step kCifar10Pairs[kPairs][2] = {
    {{kInvert, 0.1}, {kContrast, 0.2, 6}},         {{kRotate, 0.7, 2}, {kTranslateX, 0.3, 9}},
    {{kSharpness, 0.8, 1}, {kSharpness, 0.9, 3}},  {{kShearY, 0.5, 8}, {kTranslateY, 0.7, 9}},
    {{kAutoContrast, 0.5}, {kEqualize, 0.9}},      {{kShearY, 0.2, 7}, {kPosterize, 0.3, 7}},
    {{kColor, 0.4, 3}, {kBrightness, 0.6, 7}},     {{kSharpness, 0.3, 9}, {kBrightness, 0.7, 9}},
    {{kEqualize, 0.6}, {kEqualize, 0.5}},          {{kContrast, 0.6, 7}, {kSharpness, 0.6, 5}},
    {{kColor, 0.7, 7}, {kTranslateX, 0.5, 8}},     {{kEqualize, 0.3}, {kAutoContrast, 0.4}},
    {{kTranslateY, 0.4, 3}, {kSharpness, 0.2, 6}}, {{kBrightness, 0.9, 6}, {kColor, 0.2, 8}},
    {{kSolarize, 0.5, 2}, {kInvert, 0}},           {{kEqualize, 0.2}, {kAutoContrast, 0.6}},
    {{kEqualize, 0.2}, {kEqualize, 0.6}},          {{kColor, 0.9, 9}, {kEqualize, 0.6}},
    {{kAutoContrast, 0.8}, {kSolarize, 0.2, 8}},   {{kBrightness, 0.1, 3}, {kColor, 0.7, 0}},
    {{kSolarize, 0.4, 5}, {kAutoContrast, 0.9}},   {{kTranslateY, 0.9, 9}, {kTranslateY, 0.7, 9}},
    {{kAutoContrast, 0.9}, {kSolarize, 0.8, 3}},   {{kEqualize, 0.8}, {kInvert, 0.1}},
    {{kTranslateY, 0.7, 9}, {kAutoContrast, 0.9}},
};
constexpr Step kSvhnPairs[kPairs][2] = {
    {{kShearX, 0.9, 4}, {kInvert, 0.2}},          {{kShearY, 0.9, 8}, {kInvert, 0.7}},
    {{kEqualize, 0.6}, {kSolarize, 0.6, 6}},      {{kInvert, 0.9}, {kEqualize, 0.6}},
    {{kEqualize, 0.6}, {kRotate, 0.9, 3}},        {{kShearX, 0.9, 4}, {kAutoContrast, 0.8}},
    {{kShearY, 0.9, 8}, {kInvert, 0.4}},          {{kShearY, 0.9, 5}, {kSolarize, 0.2, 6}},
    {{kInvert, 0.9}, {kAutoContrast, 0.8}},       {{kEqualize, 0.6}, {kRotate, 0.9, 3}},
    {{kShearX, 0.9, 4}, {kSolarize, 0.3, 3}},     {{kShearY, 0.8, 8}, {kInvert, 0.7}},
    {{kEqualize, 0.9}, {kTranslateY, 0.6, 6}},    {{kInvert, 0.9}, {kEqualize, 0.6}},
    {{kContrast, 0.3, 3}, {kRotate, 0.8, 4}},     {{kInvert, 0.8}, {kTranslateY, 0, 2}},
    {{kShearY, 0.7, 6}, {kSolarize, 0.4, 8}},     {{kInvert, 0.6}, {kRotate, 0.8, 4}},
    {{kShearY, 0.3, 7}, {kTranslateX, 0.9, 3}},   {{kShearX, 0.1, 6}, {kInvert, 0.6}},
    {{kSolarize, 0.7, 2}, {kTranslateY, 0.6, 7}}, {{kShearY, 0.8, 4}, {kInvert, 0.8}},
    {{kShearX, 0.7, 9}, {kTranslateY, 0.8, 3}},   {{kShearY, 0.8, 5}, {kAutoContrast, 0.7}},
    {{kShearX, 0.7, 2}, {kInvert, 0.1}},
};

}  // namespace

double magnitude_of(ImageOp op, int strength, AugmentPolicy policy, ImageSize size) {
  const bool is_wide = policy == AugmentPolicy::kTrivialWide;
  const int strengths = policy >= AugmentPolicy::kImageNet ? kLearntStrengths : kStrengths;
  const auto up_to = [&](double most) { return most * strength / (strengths - 1); };
  // AutoAugment's paper moves an image of 331 pixels by up to 150.
  const auto shift_along = [&](int64_t side) {
    return up_to(is_wide ? 32 : 150.0 / 331 * static_cast<double>(side));
  };
  switch (op) {
    case kShearX:
    case kShearY: return up_to(is_wide ? 0.99 : 0.3);
    case kTranslateX: return shift_along(size.width);
    case kTranslateY: return shift_along(size.height);
    case kRotate: return up_to(is_wide ? 135 : 30);
    case kBrightness:
    case kColor:
    case kContrast:
    case kSharpness: return up_to(is_wide ? 0.99 : 0.9);
    case kPosterize: return 8 - std::round(up_to(is_wide ? 6 : 4));
    case kSolarize: return 255 - up_to(255);
    default: return 0;
  }
}

std::array<Augmentation, 2> draw_augmentations(const AugmentOptions& options, ImageSize size,
                                               Random& random) {
  const auto any_op = [&] { return static_cast<ImageOp>(random.below(kImageOps)); };
  const auto with_sign = [&](ImageOp op, int strength) {
    const double magnitude = magnitude_of(op, strength, options.policy, size);
    const bool has_direction = op >= kShearX && op <= kSharpness;
    return Augmentation{op, has_direction && random.below(2) == 1 ? -magnitude : magnitude};
  };
  const auto one_of = [&](const Step(&pairs)[kPairs][2]) {
    const auto maybe = [&](const Step& step) {
      return random.uniform() < step.probability ? with_sign(step.op, step.strength)
                                                 : Augmentation();
    };
    const auto& [first, second] = pairs[random.below(kPairs)];
    return std::array<Augmentation, 2>{maybe(first), maybe(second)};
  };
  switch (options.policy) {
    case AugmentPolicy::kTrivialWide: {
      const ImageOp op = any_op();
      return {with_sign(op, static_cast<int>(random.below(kStrengths)))};
    }
    case AugmentPolicy::kRandAugment:
      return {with_sign(any_op(), options.strength), with_sign(any_op(), options.strength)};
    case AugmentPolicy::kImageNet: return one_of(kImageNetPairs);
    case AugmentPolicy::kCifar10: return one_of(kCifar10Pairs);
    case AugmentPolicy::kSvhn: return one_of(kSvhnPairs);
    default: return {};
  }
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
    case kIdentity: return;
    case kShearX: return warp_by({.xy = magnitude});
    case kShearY: return warp_by({.yx = magnitude});
    case kTranslateX: return shift(copy(), 0, -whole, picture);
    case kTranslateY: return shift(copy(), -whole, 0, picture);
    case kRotate: return warp_by(rotation(magnitude, picture.size()));
    case kBrightness: return adjust_brightness(picture, factor);
    case kColor: return adjust_saturation(picture, factor);
    case kContrast: return adjust_contrast(picture, factor);
    case kSharpness: return adjust_sharpness(picture, factor, scratch);
    case kPosterize: return posterize(picture, whole);
    case kSolarize: return solarize(picture, magnitude);
    case kAutoContrast: return autocontrast(picture);
    case kEqualize: return equalize(picture);
    case kInvert: return solarize(picture, 0);
  }
}

}  // namespace coppice::data
