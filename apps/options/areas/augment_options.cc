#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> augment_options() {
  constexpr unsigned kLoads = kWithData | kBenchLoader;
  constexpr unsigned kAugments = kRuns | kBenchLoader;
  constexpr double kLongestSide = 16384;
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"mean", "X...", &Options::mean, kLoads,
     "Subtracted from pixel / 255; one value, or one a channel (default: the weights' own, or ImageNet's for photos, or the training images')", -1e9},
    {"std", "X...", &Options::std, kLoads, "Then divided by this (default: likewise)", 1e-9},
    {"train-crop-size", "N", &Options::train_crop_size, kLoads,
     "The side of training images (default: the weights' own, or 224 for photos, or as stored)", 1, kLongestSide},
    {"val-resize-size", "N", &Options::val_resize_size, kWithData,
     "Evaluation resizes the shorter side to this (default: the weights' own, or for photos 8/7 of the crop)", 1, kLongestSide},
    {"val-crop-size", "N", &Options::val_crop_size, kWithData,
     "And then crops the centre to this (default: the size of training)", 1, kLongestSide},
    {"squash", "", &Options::squash, kWithData, "Resize the longer side to --val-resize-size too"},
    {"interpolation", "bilinear|bicubic|nearest", &Options::interpolation, kLoads,
     "For resizing, where the first two are antialiased, and for --auto-augment"},

    {"augment", "none|flip|crop|crop-flip|resized-crop|resized-crop-flip", &Options::augment, kAugments,
     "Random flips, crops after padding by 4, or resized crops (default: resized-crop-flip if there is a crop size, crop-flip for CIFAR, else none)"},
    {"auto-augment", "none|ta_wide", &Options::auto_augment, kAugments, "TrivialAugment, in its wide form"},
    {"random-erase", "P", &Options::random_erase, kAugments,
     "The probability of erasing a rectangle of an image", 0, 1},
    {"mixup-alpha", "X", &Options::mixup_alpha, kAugments, "Blend pairs of images and their labels; 0 is off"},
    {"cutmix-alpha", "X", &Options::cutmix_alpha, kAugments, "Paste a patch of one image on another; 0 is off"},
    {"ra-sampler", "", &Options::ra_sampler, kAugments, "Repeated augmentation: a batch has each of its images several times"},
    {"ra-reps", "N", &Options::ra_reps, kAugments, "How many times", 1, 1e6},

    {"bad-images", "fail|skip", &Options::bad_images, kLoads | kPack,
     "Stop at an image that cannot be read, or name it, count it and go on"},
    {"workers", "N", &Options::workers, kLoads,
     "Loader threads of each rank (default: --threads, up to 16, if there is a crop size, else 1)", 0, 1024},
    {"prefetch", "N", &Options::prefetch, kLoads, "Batches that the loader fills ahead", 1, 1024},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
