#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace coppice::app {

// What is done to the images on their way to the model.
struct AugmentArea {
  std::vector<double> mean;
  std::vector<double> std;
  std::string augment = "none";
  int64_t workers = 1;
  int64_t prefetch = 2;
};

}  // namespace coppice::app
