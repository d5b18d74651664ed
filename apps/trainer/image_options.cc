#include "apps/trainer/image_options.h"

#include <algorithm>

#include "apps/trainer/devices.h"
#include "base/error.h"

namespace coppice::app {
namespace {

// torchvision's.
constexpr int64_t kPhotoCrop = 224;
constexpr int64_t kPhotoResize = 256;
constexpr int64_t kMostDefaultWorkers = 16;

constexpr int64_t kCropPadding = 4;

void resolve_photo_sizes(Options& options) {
  if (!options.train_crop_size) options.train_crop_size = kPhotoCrop;
  if (!options.val_crop_size) {
    options.val_crop_size = std::min(kPhotoCrop, options.val_resize_size.value_or(kPhotoCrop));
  }
  if (!options.val_resize_size) {
    options.val_resize_size = std::max(kPhotoResize, *options.val_crop_size);
  }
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

void resolve_image_options(Options& options, const data::ImageSplits& splits) {
  if (options.mean.empty()) options.mean = splits.mean;
  if (options.std.empty()) options.std = splits.std;
  if (splits.are_photos || splits.shape.varies()) {
    resolve_photo_sizes(options);
  } else {
    resolve_small_sizes(options, splits.shape);
  }
  if (options.val_crop_size > options.val_resize_size) {
    refuse_input("--val-resize-size: images resized to ", *options.val_resize_size,
                 " cannot be cropped to ", *options.val_crop_size,
                 ". Give at least that, or a smaller --val-crop-size.");
  }
  const bool resizes = options.train_crop_size.has_value();
  if (options.augment.empty()) options.augment = resizes ? "resized-crop-flip" : "none";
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
