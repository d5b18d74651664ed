#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

// A classification task, in whichever format it was stored. DataUse says which split may be empty.
struct ImageSplits {
  std::shared_ptr<const ImageSource> train;
  std::shared_ptr<const ImageSource> test;
  ImageShape shape;  // Its height and width are 0 unless all images of both splits share them.
  int64_t classes = 0;
  std::vector<std::string> class_names;  // By label. Empty if the format has no names.
  // Photos are cropped and resized to the model's size. Other images, which are small and of one
  // size, go in as they are.
  bool are_photos = false;
  std::string description;  // For logs: "IDX files in data/mnist".
  // The usual normalisation for these images, per channel, for pixels scaled to [0, 1]. It is
  // never measured on `test`, so both are empty if there is nothing else to measure.
  std::vector<double> mean;
  std::vector<double> std;
  // SHA-256 of the content: for class folders, of the labels, the files' sizes and a sample of the
  // files. An app may leave it empty, and gets one of its labels and a sample of its pixels.
  std::string checksum;
  // What run folders of version 1 hold in its place: for class folders, that of the names alone.
  std::string version1_checksum;
  double val_fraction = 0;  // Above 0 if `test` is this share of the stored training images.
};

}  // namespace coppice::data
