#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

// A classification task, in whichever format it was stored. Neither split is empty.
struct ImageSplits {
  std::shared_ptr<const ImageSource> train;
  std::shared_ptr<const ImageSource> test;
  ImageShape shape;
  int64_t classes = 0;
  std::string description;  // For logs: "IDX files in data/mnist".
  // The usual normalisation for these images, per channel, for pixels scaled to [0, 1].
  std::vector<double> mean;
  std::vector<double> std;
  // SHA-256 of the content. File names and compression do not change it.
  std::string checksum;
};

}  // namespace coppice::data
