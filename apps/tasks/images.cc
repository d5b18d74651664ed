#include "apps/tasks/images.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "apps/run/run_folder.h"
#include "apps/tasks/class_matching.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/formats/arrange.h"
#include "data/formats/image_data.h"
#include "data/formats/subset.h"

namespace coppice::app {
namespace {

data::DataUse use_of(Command command) {
  switch (command) {
    case Command::kPrune:
    case Command::kTrain: return data::DataUse::kTraining;
    case Command::kEval: return data::DataUse::kEvaluation;
    case Command::kPack: return data::DataUse::kPacking;
    default: return data::DataUse::kTiming;
  }
}

data::DataRequest request_of(const Options& options) {
  data::DataRequest request{
      .use = use_of(options.command), .val_fraction = options.val_fraction, .out = options.out};
  if (!options.classes.empty()) {
    request.classes = {options.classes,
                       split(read_text_file(options.classes, kMaxClassFileBytes), '\n')};
  }
  return request;
}

data::ImageSplits completed(const std::string& name, data::ImageSplits splits) {
  if (!splits.train || !splits.test || splits.train->size() < 1 || splits.test->size() < 1 ||
      splits.classes < 1 || splits.train->shape() != splits.test->shape()) {
    refuse_fmt(
        "--data {}: the app must give `train` and `test` images of one shape, at least one of "
        "each, and the number of `classes`.",
        name);
  }
  if (!splits.class_names.empty() && std::ssize(splits.class_names) != splits.classes) {
    refuse_fmt("--data {}: the app must give a name for each class, or for none.", name);
  }
  splits.shape = splits.train->shape();
  if (splits.shape.varies()) splits.are_photos = true;
  if (splits.mean.empty()) splits.mean = {0};
  if (splits.std.empty()) splits.std = {1};
  if (splits.description.empty()) splits.description = name;
  return splits;
}

// Empty if the data's own order stands.
data::ClassList wanted_classes(const Options& options, ModelCard card,
                               const std::vector<std::string>& names) {
  std::error_code error;
  if (!options.earlier_run.empty() &&
      std::filesystem::exists(RunFolder(options.earlier_run).manifest_path(), error)) {
    card = {.source = options.earlier_run, .class_names = class_names_of_run(options.earlier_run)};
  }
  std::vector<std::string> ordered = classes_in_order_of(card, names, options);
  if (ordered == names) return {};
  return {card.source, std::move(ordered), /*is_verbatim=*/true};
}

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
  if (options.follows_torchvision) offer(data::imagenet_mean(), data::imagenet_std());
  offer(splits.mean, splits.std);
  if (!options.mean.empty() && !options.std.empty()) return;
  refuse_fmt(
      "{}: does not say how its images were normalised, and there are no training images to "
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

data::Interpolation interpolation_of(const TransformOptions& options) {
  using enum data::Interpolation;
  return std::array{kBilinear, kBicubic, kNearest}.at(static_cast<size_t>(options.interpolation));
}

data::AugmentOptions auto_augment_of(const TransformOptions& options) {
  using enum data::AugmentPolicy;
  const std::array policies = {kNone, kTrivialWide, kRandAugment, kImageNet, kCifar10, kSvhn};
  data::AugmentOptions chosen{policies.at(static_cast<size_t>(options.auto_augment))};
  if (options.ra_magnitude) chosen.strength = static_cast<int>(*options.ra_magnitude);
  return chosen;
}

}  // namespace

data::ImageSplits open_data(Options& options, const Extensions& extensions, const ModelCard& card) {
  const bool scores_all = options.command == Command::kEval && options.val_fraction == 0;
  if (scores_all) options.val_fraction.reset();
  data::DataRequest request = request_of(options);
  const auto own = extensions.datasets.find(options.data);
  const auto open = [&] {
    return own == extensions.datasets.end()
               ? data::open_image_data(options.data, request)
               : data::arranged(completed(options.data, own->second()), request);
  };
  data::ImageSplits splits = open();
  if (!request.classes) {
    request.classes = wanted_classes(options, card, splits.class_names);
    if (request.classes->lines.empty()) request.classes.reset();
    if (request.classes) splits = open();
  }
  // The very images that the weights learnt from, wherever they now lie, are scored as in their
  // run.
  if (options.command == Command::kEval && card.val_fraction > 0 && !scores_all &&
      splits.test == splits.train && splits.test->size() > splits.classes) {
    request.val_fraction = card.val_fraction;
    data::ImageSplits as_in_run = open();
    if (card.data_checksum == as_in_run.checksum ||
        card.data_checksum == as_in_run.version1_checksum)
      splits = std::move(as_in_run);
  }
  if (splits.val_fraction > 0) options.val_fraction = splits.val_fraction;
  if (options.train_limit) splits.train = data::limit_images(splits.train, *options.train_limit);
  if (options.eval_limit) splits.test = data::limit_images(splits.test, *options.eval_limit);
  return splits;
}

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
  if (!options.augment) {
    options.augment = resizes ? Augment::kResizedCropFlip
                              : (is_cifar(splits) ? Augment::kCropFlip : Augment::kNone);
  }
  if (!options.workers) {
    // A GPU takes images far faster, and leaves all of the rank's cores to the loader.
    const int64_t most = options.uses_gpus() ? (resizes ? 32 : 8) : (resizes ? 16 : 1);
    options.workers = std::min(options.threads.value_or(1), most);
  }
}

data::ImageOptions evaluation_images(const Options& options) {
  data::ImageOptions images{.pixels = {.interpolation = interpolation_of(options)},
                            .mean = options.mean,
                            .std = options.std,
                            .sends_bytes = options.uses_gpus()};
  if (options.bad_images == BadImages::kFail)
    images.advice = " To go on without it, add --bad-images skip.";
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
  using enum Augment;
  const Augment augment = *options.augment;
  if (augment == kResizedCrop || augment == kResizedCropFlip) {
    pixels.framing = data::Framing::kRandomResizedCrop;
  } else if (side) {
    // The part of the image that evaluation sees, at the size of training.
    pixels.resize_size = *side * *options.val_resize_size / *options.val_crop_size;
  } else {
    pixels.framing = data::Framing::kWhole;
  }
  pixels.crop_padding = augment == kCrop || augment == kCropFlip ? kCropPadding : 0;
  pixels.flip = augment == kFlip || augment == kCropFlip || augment == kResizedCropFlip;
  pixels.auto_augment = auto_augment_of(options);
  images.erase_probability = options.random_erase;
  images.mix = {options.mixup_alpha, options.cutmix_alpha};
  images.classes = splits.classes;
  images.shifts_on_device = true;
  return images;
}

}  // namespace coppice::app
