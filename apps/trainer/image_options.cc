#include "apps/trainer/image_options.h"

#include <algorithm>

#include "apps/trainer/devices.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr int64_t kMostDefaultWorkers = 16;
constexpr int64_t kCropPadding = 4;

struct Sizes {
  int64_t train_crop;
  int64_t val_resize;
  int64_t val_crop;
};

constexpr Sizes kImageNetSizes = {224, 256, 224};

// None if the images go in as they are stored.
std::optional<Sizes> usual_sizes(const Options& options, const data::ImageSplits& splits,
                                 const ModelCard& card) {
  const bool are_photos = splits.are_photos || splits.shape.varies();
  const int64_t side = std::min(card.height, card.width);
  if (side > 0 && card.val_crop_size > 0) {
    return Sizes{side, card.val_resize_size, card.val_crop_size};
  }
  if (side > 0) {
    const bool fits =
        !are_photos && splits.shape.height == card.height && splits.shape.width == card.width;
    return fits ? std::nullopt : std::optional(Sizes{side, side, side});
  }
  return are_photos || options.follows_torchvision ? std::optional(kImageNetSizes) : std::nullopt;
}

// Evaluation sees things at the scale of training. train.py's sizes do not follow each other.
void resolve_sizes(Options& options, const Sizes& usual) {
  const bool follows = !options.follows_torchvision;
  if (!options.val_crop_size && options.val_resize_size) {
    options.val_crop_size = std::min(usual.val_crop, *options.val_resize_size);
  }
  if (!options.val_crop_size && follows) options.val_crop_size = options.train_crop_size;
  if (!options.val_crop_size) options.val_crop_size = usual.val_crop;
  if (!options.train_crop_size) options.train_crop_size = usual.train_crop;
  if (!options.val_resize_size) {
    options.val_resize_size = follows ? *options.val_crop_size * usual.val_resize / usual.val_crop
                                      : std::max(usual.val_resize, *options.val_crop_size);
  }
}

void resolve_normalization(Options& options, const data::ImageSplits& splits,
                           const ModelCard& card) {
  const auto offer = [&](const std::vector<double>& mean, const std::vector<double>& deviation) {
    if (mean.size() > 1 && std::ssize(mean) != splits.shape.channels) return;
    if (options.mean.empty()) options.mean = mean;
    if (options.std.empty()) options.std = deviation;
  };
  offer(card.mean, card.std);
  if (options.follows_torchvision) offer({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
  offer(splits.mean, splits.std);
  if (!options.mean.empty() && !options.std.empty()) return;
  refuse_fmt(
      "{}: does not say how its images were normalised, and --data has no training images to "
      "measure. Give the --mean and --std that it was trained with.",
      options.weights);
}

// Its images may be mirrored and shifted, which is not so of digits or signs.
bool is_cifar(const data::ImageSplits& splits) {
  const auto has = [&](const char* name) {
    return std::ranges::count(splits.class_names, name) > 0;
  };
  return splits.description.starts_with("CIFAR-") ||
         (splits.shape == data::ImageShape{3, 32, 32} &&
          ((has("automobile") && has("frog")) || has("aquarium_fish")));
}

// Small images are evaluated whole, at the size of training, unless the flags say otherwise.
void resolve_small_sizes(Options& options, data::ImageShape shape) {
  if (!options.val_crop_size) options.val_crop_size = options.train_crop_size;
  if (!options.val_crop_size && options.val_resize_size) {
    options.val_crop_size = std::min(shape.height, shape.width);
  }
  if (!options.val_resize_size) options.val_resize_size = options.val_crop_size;
}

data::Interpolation interpolation_of(const Options& options) {
  if (options.interpolation == "nearest") return data::Interpolation::kNearest;
  return options.interpolation == "bicubic" ? data::Interpolation::kBicubic
                                            : data::Interpolation::kBilinear;
}

}  // namespace

void resolve_image_options(Options& options, const data::ImageSplits& splits,
                           const ModelCard& card) {
  resolve_normalization(options, splits, card);
  if (const std::optional<Sizes> usual = usual_sizes(options, splits, card)) {
    resolve_sizes(options, *usual);
  } else {
    resolve_small_sizes(options, splits.shape);
  }
  if (options.val_crop_size > options.val_resize_size) {
    refuse_fmt(
        "--val-resize-size: images resized to {} cannot be cropped to {}. Give at least that, or a "
        "smaller --val-crop-size.",
        *options.val_resize_size, *options.val_crop_size);
  }
  const bool resizes = options.train_crop_size.has_value();
  if (options.augment.empty()) {
    options.augment = resizes ? "resized-crop-flip" : (is_cifar(splits) ? "crop-flip" : "none");
  }
  if (!options.workers) {
    options.workers = resizes ? std::min(options.threads.value_or(1), kMostDefaultWorkers) : 1;
  }
}

data::ImageOptions evaluation_images(const Options& options) {
  data::ImageOptions images{.pixels = {.interpolation = interpolation_of(options)},
                            .mean = options.mean,
                            .std = options.std,
                            .sends_bytes = uses_gpus(options)};
  if (options.bad_images == "fail") images.advice = " To go on without it, add --bad-images skip.";
  if (const std::optional<int64_t> side = options.val_crop_size) {
    images.pixels.framing = data::Framing::kCentreCrop;
    images.pixels.size = {*side, *side};
    images.pixels.resize_size = *options.val_resize_size;
    images.pixels.squashes = options.squash;
  }
  return images;
}

data::ImageOptions training_images(const Options& options, const data::ImageSplits& splits) {
  data::ImageOptions images = evaluation_images(options);
  data::PixelOptions& pixels = images.pixels;
  const std::optional<int64_t> side = options.train_crop_size;
  pixels.size = {side.value_or(splits.shape.height), side.value_or(splits.shape.width)};
  if (options.augment.starts_with("resized-crop")) {
    pixels.framing = data::Framing::kRandomResizedCrop;
  } else if (side) {
    // The part of the image that evaluation sees, at the size of training.
    pixels.resize_size = *side * *options.val_resize_size / *options.val_crop_size;
  } else {
    pixels.framing = data::Framing::kWhole;
  }
  pixels.crop_padding = options.augment.starts_with("crop") ? kCropPadding : 0;
  pixels.flip = options.augment.ends_with("flip");
  pixels.trivial_augment = options.auto_augment == "ta_wide";
  images.erase_probability = options.random_erase;
  images.mix = {options.mixup_alpha, options.cutmix_alpha};
  images.classes = splits.classes;
  return images;
}

}  // namespace coppice::app
