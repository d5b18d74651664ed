#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::app {

// What is done to the images on their way to the model.
struct AugmentArea {
  std::vector<double> mean;
  std::vector<double> std;
  std::optional<int64_t> train_crop_size;
  std::optional<int64_t> val_resize_size;
  std::optional<int64_t> val_crop_size;
  bool squash = false;
  std::string interpolation = "bilinear";

  std::string augment;
  std::string auto_augment = "none";
  double random_erase = 0;
  double mixup_alpha = 0;
  double cutmix_alpha = 0;
  bool ra_sampler = false;
  int64_t ra_reps = 3;

  std::string bad_images = "fail";
  std::optional<int64_t> workers;
  int64_t prefetch = 2;
};

}  // namespace coppice::app
